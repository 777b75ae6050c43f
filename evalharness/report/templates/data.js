// The page's samples, as packing.py wrote them. base.html joins the scripts into one module.

async function unpack(id) {
  const text = document.getElementById(id).textContent;
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  // A Blob's stream would cross to another process and back, which is several times slower.
  const stream = new ReadableStream({ start: (source) => (source.enqueue(bytes), source.close()) });
  return new Response(stream.pipeThrough(new DecompressionStream("deflate")));
}

// Each sample's response, prompt and panels, with the byte 255 between texts.
async function unpackTexts(id) {
  const bytes = new Uint8Array(await (await unpack(id)).arrayBuffer());
  const [decoder, texts] = [new TextDecoder("utf-8", { ignoreBOM: true }), []];
  for (let start = 0, end = 0; end >= 0; start = end + 1) {
    end = bytes.indexOf(255, start);
    texts.push(decoder.decode(bytes.subarray(start, end < 0 ? undefined : end)));
  }
  return texts;
}

const index = await (await unpack("index")).json();
const problems = index.problems.map(([text, gold]) => ({ text: String(text), gold: gold && String(gold) }));
const samples = index.samples.map((values, place) => {
  const sample = { place };
  index.columns.forEach((column, i) => (sample[column] = values[i]));
  sample.problem = problems[sample.problem];
  return sample;
});
const repeated = samples.some((sample) => sample.sample > 0);
const chunks = [];
const chunk = (number) => (chunks[number] ??= unpackTexts(`chunk${number}`));
const chunkOf = (sample) => Math.floor(sample.place / index.chunkRows);
const slotOf = (sample) => 3 * (sample.place % index.chunkRows);

async function textsOf(sample) {
  const [response, prompt, panels] = (await chunk(chunkOf(sample))).slice(slotOf(sample), slotOf(sample) + 3);
  return { response, prompt, panels: readPanels(panels) };
}

function readPanels(text) {
  try {
    return JSON.parse(text || "[]").map(([kind, title, text]) => ({ kind, title, text }));
  } catch {
    return [{ kind: "detail", title: "Details", text }]; // A page that is too large has lost their middle.
  }
}

// What the sample's run is compared by.
const valueOf = (sample, { metric } = index.measures[sample.run]) => (metric ? sample.metrics?.[metric] : sample.score);
