// The list of samples, with its filters and its search.

const filters = document.querySelector("#samples form");
const facets = [...filters.querySelectorAll("[data-facet]")];

function sampleHead(sample, pattern) {
  const caption = details([
    sample.id,
    repeated && `sample ${sample.sample}`,
    index.runs.length > 1 && index.runs[sample.run],
    ...sample.facets.map((value, i) => value !== "(none)" && `${facets[i].dataset.facet} ${value}`),
  ]);
  const { answer, problem } = sample;
  const answers = problem.gold || answer ? [answerLine("Answer", answer, pattern), answerLine("Gold", problem.gold, pattern)] : [];
  return [
    sampleBadge(sample),
    problemLine(problem, caption, pattern),
    element("span", "", ...answers),
    element("small", "number", tokens(sample) || ""),
  ];
}

// The samples that hold `pattern`. It gives up when `isStale()` says that nobody wants them any more.
async function search(candidates, pattern, isStale) {
  const found = [];
  let pause = performance.now() + 30;
  for (const sample of candidates) {
    const short = [sample.id, sample.answer ?? "", sample.problem.gold ?? "", sample.problem.text];
    if (short.some((text) => pattern.test(text))) found.push(sample);
    else {
      if (chunkOf(sample) < chunkOf(candidates.at(-1))) chunk(chunkOf(sample) + 1); // It is opened while this one is read.
      const { response, prompt, panels } = await textsOf(sample);
      if ([response, prompt, ...panels.map(({ text }) => text)].some((text) => pattern.test(text))) found.push(sample);
    }
    if (performance.now() > pause) {
      await new Promise((resume) => setTimeout(resume));
      pause = performance.now() + 30;
    }
    if (isStale()) break;
  }
  return found;
}

function sortKey(order) {
  if (order.startsWith("lowest ")) return (sample) => sample.metrics?.[order.slice("lowest ".length)] ?? Number.MAX_VALUE;
  return (sample) => (order === "longest" ? -1 : 1) * sample.response_tokens;
}

async function findSamples(form, isStale) {
  const [run, outcome, order, sought, range] = ["run", "outcome", "order", "search", "tokens"].map((name) => form[name].value);
  const literal = sought.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
  const pattern = literal ? new RegExp(`(${literal})`, "i") : null;
  const [runs, chosen] = [new Set(run.split(",").map(Number)), facets.map((select) => select.value)];
  const [fewest, most] = range.replaceAll(",", "").split(/[-–]/).map((end) => parseInt(end));
  let items = samples.filter(
    (sample) =>
      (!run || runs.has(sample.run)) &&
      (!outcome || (outcome === "cut_off" ? sample.cutOff : sample.outcome === outcome)) &&
      !(sample.response_tokens < fewest || sample.response_tokens > most) &&
      chosen.every((value, i) => !value || sample.facets[i] === value),
  );
  if (pattern) {
    document.querySelector("#samples output").textContent = "Searching…";
    items = await search(items, pattern, isStale);
  }
  const key = sortKey(order);
  if (order) items.sort((a, b) => key(a) - key(b));
  return {
    items,
    description: plural(items.length, "sample"),
    key: (sample) => sample.place,
    head: (sample) => sampleHead(sample, pattern),
    body: async (sample) => [problemPanel(sample, pattern), await responsePanel(sample, pattern)],
  };
}

facets.forEach((select, i) => {
  const values = [...new Set(samples.map((sample) => sample.facets[i]))];
  values.sort(new Intl.Collator("en", { numeric: true }).compare);
  select.append(...values.map((value) => new Option(value, value)));
});
for (const metric of new Set(samples.flatMap((sample) => Object.keys(sample.metrics ?? {})))) {
  filters.order.append(new Option(`lowest ${metric} first`, `lowest ${metric}`));
}
addList(document.getElementById("samples"), { page: "page", open: "open" }, findSamples);
