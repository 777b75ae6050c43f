// The sample browser and the side-by-side view. packing.py describes the data.

const PAGE_ROWS = 20;
const count = (number) => number.toLocaleString("en");

async function unpack(id) {
  const text = document.getElementById(id).textContent;
  const bytes = Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  // A Blob's stream would cross to another process and back, which is several times slower.
  const stream = new ReadableStream({ start: (source) => (source.enqueue(bytes), source.close()) });
  return new Response(stream.pipeThrough(new DecompressionStream("deflate")));
}

// Each row's response and then its prompt, with the byte 255 between texts.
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
const problems = index.problems.map(([text, gold]) => ({ text: String(text), gold: String(gold) }));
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
const slotOf = (sample) => 2 * (sample.place % index.chunkRows);
const textsOf = async (sample) => (await chunk(chunkOf(sample))).slice(slotOf(sample), slotOf(sample) + 2);

const filters = document.querySelector("#samples form");
const facets = [...filters.querySelectorAll("[data-facet]")];
const badge = (outcome, text = outcome.replace("_", " ")) => element("span", `badge ${outcome}`, text);
const muted = (...parts) => element("span", "muted", ...parts);
const details = (parts) => parts.filter((part) => part !== null && part !== false).join(" · ");
const tokens = (sample) => sample.response_tokens !== null && `${count(sample.response_tokens)} tokens`;

function answerLine(label, text, view) {
  return element("span", "clip", muted(`${label} `), text === null ? muted("none") : richAnswer(text, view));
}

function problemLine(problem, caption, view) {
  const text = problem.text.slice(0, 240).replace(/\s+/g, " ");
  return element("span", "clip", richText(text, view, true), element("small", "", caption));
}

function problemPanel(problem, view) {
  return element(
    "div", "",
    element("div", "text problem", richText(problem.text, view)),
    element("div", "text", muted("Gold "), richAnswer(problem.gold, view)),
  );
}

async function responsePanel(sample, view) {
  const [response, prompt] = await textsOf(sample);
  const facts = details([
    sample.rule && `rule ${sample.rule}`,
    tokens(sample),
    sample.finish_reason && `ended by ${sample.finish_reason}`,
  ]);
  const answer = sample.answer === null ? muted("none") : richAnswer(sample.answer, view);
  const panel = element(
    "div", "",
    element("div", "text", badge(sample.outcome), muted(" Answer "), answer, muted(` · ${facts}`)),
    element("div", `text response ${sample.outcome}`, richText(response, view)),
  );
  if (prompt) {
    const title = element("summary", "muted", "The prompt, as the model saw it");
    panel.append(element("details", "", title, element("div", "text prompt", prompt)));
  }
  return panel;
}

// A row whose body is built when it is first opened.
function row(head, body) {
  const node = element("details", "row", element("summary", "", ...head));
  const fill = async () => node.append(element("div", "detail", ...(await body())));
  node.addEventListener("toggle", fill, { once: true });
  return node;
}

// Gives a function that shows a list in `section`, a page at a time.
function pager(section) {
  const [previous, next] = section.querySelectorAll(".pager button");
  const rows = section.querySelector(".rows");
  return (items, draw, describe, { openFirst = false } = {}) => {
    const turnTo = (start) => {
      const shown = items.slice(start, start + PAGE_ROWS);
      rows.replaceChildren(...shown.map(draw));
      if (openFirst && shown.length) rows.firstChild.open = true;
      const range = items.length > PAGE_ROWS ? `${count(start + 1)}–${count(start + shown.length)} of ` : "";
      section.querySelector("output").textContent = range + describe;
      previous.disabled = start === 0;
      next.disabled = start + PAGE_ROWS >= items.length;
      previous.onclick = () => turnTo(start - PAGE_ROWS);
      next.onclick = () => turnTo(start + PAGE_ROWS);
    };
    turnTo(0);
    rows.ariaBusy = false;
  };
}

const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function sampleRow(sample, view) {
  const caption = details([
    sample.id,
    repeated && `sample ${sample.sample}`,
    index.runs.length > 1 && index.runs[sample.run],
    ...sample.facets.map((value, i) => value !== "(none)" && `${facets[i].dataset.facet} ${value}`),
  ]);
  const answers = [answerLine("Answer", sample.answer, view), answerLine("Gold", sample.problem.gold, view)];
  return row(
    [
      badge(sample.outcome),
      problemLine(sample.problem, caption, view),
      element("span", "", ...answers),
      element("small", "number", tokens(sample) || ""),
    ],
    async () => [problemPanel(sample.problem, view), await responsePanel(sample, view)],
  );
}

// The samples that hold `pattern`, or null if `isStale()` says that nobody wants them any more.
async function search(candidates, pattern, isStale) {
  const found = [];
  let [open, texts, pause] = [null, [], performance.now() + 30];
  for (const sample of candidates) {
    const short = [sample.id, sample.answer ?? "", sample.problem.gold, sample.problem.text];
    if (short.some((text) => pattern.test(text))) found.push(sample);
    else {
      if (open !== chunkOf(sample)) {
        open = chunkOf(sample);
        if (open < chunkOf(candidates.at(-1))) chunk(open + 1); // It is opened while this one is read.
        texts = await chunk(open);
      }
      if (pattern.test(texts[slotOf(sample)])) found.push(sample);
    }
    if (performance.now() > pause) {
      await new Promise((resume) => setTimeout(resume));
      pause = performance.now() + 30;
    }
    if (isStale()) return null;
  }
  return found;
}

const showSamples = pager(document.getElementById("samples"));
let latestQuery = 0;

async function browse() {
  const query = ++latestQuery;
  const [run, outcome, order, sought] = ["run", "outcome", "order", "search"].map((name) => filters[name].value);
  const literal = sought.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const view = { typeset: filters.typeset.checked, pattern: literal ? new RegExp(`(${literal})`, "i") : null };
  const chosen = facets.map((select) => select.value);
  let found = samples.filter(
    (sample) =>
      (!run || sample.run === +run) &&
      (!outcome || sample.outcome === outcome) &&
      chosen.every((value, i) => !value || sample.facets[i] === value),
  );
  if (view.pattern) {
    document.querySelector("#samples .rows").ariaBusy = true;
    document.querySelector("#samples output").textContent = "Searching…";
    found = await search(found, view.pattern, () => query !== latestQuery);
    if (!found) return;
  }
  if (+order) found.sort((a, b) => order * (a.response_tokens - b.response_tokens));
  showSamples(found, (sample) => sampleRow(sample, view), plural(found.length, "sample"));
}

const right = (group) => group.filter((sample) => sample.outcome === "correct").length;
const share = (group) => right(group) / group.length;

function groupBadge(group, better) {
  if (group.length === 1) return badge(group[0].outcome);
  return badge(better ? "correct" : "wrong", `${right(group)} of ${group.length}`);
}

// One run's side of a difference. It starts on a sample that shows why the run won or lost.
async function side(group, better, view) {
  const first = group.findIndex((sample) => (sample.outcome === "correct") === better);
  const title = element("h3", "", index.runs[group[0].run], " ");
  const node = element("div", "", title, await responsePanel(group[first], view));
  if (group.length > 1) {
    const options = group.map((sample) => new Option(`sample ${sample.sample}: ${sample.outcome}`));
    const choice = element("select", "", ...options);
    choice.selectedIndex = first;
    choice.ariaLabel = "Sample";
    choice.onchange = async () => {
      const panel = await responsePanel(group[choice.selectedIndex], view);
      node.lastChild.replaceWith(panel);
    };
    title.append(choice);
  }
  return node;
}

function differenceRow({ problem, groups, sign }, view) {
  const better = [sign > 0, sign < 0];
  return row(
    [
      ...groups.map((group, i) => groupBadge(group, better[i])),
      problemLine(problem, groups[0][0].id, view),
      answerLine("Gold", problem.gold, view),
    ],
    async () => {
      const sides = await Promise.all(groups.map((group, i) => side(group, better[i], view)));
      return [problemPanel(problem, view), element("div", "sides", ...sides)];
    },
  );
}

function showDifferences() {
  const section = document.getElementById("differences");
  if (!section) return;
  const form = section.querySelector("form");
  const [first, second] = [form.left, form.right].map((select) =>
    Map.groupBy(samples.filter((sample) => sample.run === +select.value), (sample) => sample.problem),
  );
  const shared = [...first].filter(([problem]) => second.has(problem)).map(([problem, group]) => {
    const groups = [group, second.get(problem)];
    return { problem, groups, sign: Math.sign(share(groups[0]) - share(groups[1])) };
  });
  const [wins, losses] = [1, -1].map((sign) => count(shared.filter((pair) => pair.sign === sign).length));
  const differing = shared.filter(({ sign }) => sign && (!form.winner.value || sign === +form.winner.value));
  const view = { typeset: filters.typeset.checked };
  const describe = shared.length
    ? `${plural(differing.length, "problem")}. Of ${count(shared.length)} shared, left is better on ${wins} and right on ${losses}.`
    : "These runs share no problem.";
  pager(section)(differing, (pair) => differenceRow(pair, view), describe, { openFirst: true });
}

facets.forEach((select, i) => {
  const values = [...new Set(samples.map((sample) => sample.facets[i]))];
  values.sort(new Intl.Collator("en", { numeric: true }).compare);
  select.append(...values.map((value) => new Option(value, value)));
});
for (const form of document.forms) form.onsubmit = (event) => event.preventDefault();
filters.addEventListener("input", browse);
filters.typeset.addEventListener("input", showDifferences);
document.querySelector("#differences form")?.addEventListener("input", showDifferences);
showDifferences();
await browse();
