"""One peer's run: `python -m benchmarks.peers PEER JOB.json RESULT.json`.

Each function loads its model and returns the generating step, which gives the responses' lengths.
"""

import json
import sys
import time
from pathlib import Path


def transformers_static(model, prompts, cap, end_id, device, batch_size):
    import torch
    from transformers import AutoModelForCausalLM

    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).to(device)
    # cuDNN's attention builds a new plan for every length, which a growing cache makes each step.
    torch.backends.cuda.enable_cudnn_sdp(False)

    def generate():
        ordered = sorted(prompts, key=len)
        for start in range(0, len(ordered), batch_size):
            batch = ordered[start : start + batch_size]
            width = len(batch[-1])
            ids = [[end_id] * (width - len(prompt)) + prompt for prompt in batch]
            mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in batch]
            whole = loaded.generate(
                torch.tensor(ids, device=device),
                attention_mask=torch.tensor(mask, device=device),
                max_new_tokens=cap,
                do_sample=False,
                eos_token_id=end_id,
                pad_token_id=end_id,
            )
            for row in whole[:, width:].tolist():
                yield row.index(end_id) + 1 if end_id in row else len(row)

    return generate


def transformers_continuous(model, prompts, cap, end_id, device, batch_size, graphs=None):
    import torch
    from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

    loaded = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).to(device)
    config = GenerationConfig(
        max_new_tokens=cap, do_sample=False, eos_token_id=end_id, pad_token_id=end_id
    )
    batching = ContinuousBatchingConfig(max_requests_per_batch=batch_size, use_cuda_graph=graphs)

    def generate():
        outputs = loaded.generate_batch(prompts, config, continuous_batching_config=batching)
        return [len(output.generated_tokens) for output in outputs.values()]

    return generate


def vllm(
    model, prompts, cap, end_id, device, batch_size, eager=False, dtype="bfloat16", sampling=None
):
    from vllm import LLM, SamplingParams

    engine = LLM(
        model,
        dtype=dtype,
        enforce_eager=eager,
        max_num_seqs=batch_size,
        max_model_len=max(map(len, prompts)) + cap,
        skip_tokenizer_init=True,
    )
    settings = SamplingParams(
        **sampling or {"temperature": 0}, max_tokens=cap, stop_token_ids=[end_id], detokenize=False
    )

    def generate():
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        outputs = engine.generate(inputs, settings, use_tqdm=False)
        return [len(output.outputs[0].token_ids) for output in outputs]

    return generate


PEERS = {peer.__name__: peer for peer in (transformers_static, transformers_continuous, vllm)}

if __name__ == "__main__":
    name, job, result = sys.argv[1:]
    generate = PEERS[name](**json.loads(Path(job).read_text()))
    started = time.perf_counter()
    tokens = sum(generate())
    facts = {"generate_seconds": time.perf_counter() - started, "generated_tokens": tokens}
    Path(result).write_text(json.dumps(facts))
