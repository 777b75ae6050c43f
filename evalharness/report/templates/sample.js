// One sample, drawn: its problem, its response, and the panels of panels.py.

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const badge = (outcome, text = outcome.replace("_", " ")) => element("span", `badge ${outcome}`, text);
const muted = (...parts) => element("span", "muted", ...parts);
const details = (parts) => parts.filter((part) => part !== null && part !== false).join(" · ");
const tokens = (sample) => sample.response_tokens !== null && `${count(sample.response_tokens)} tokens`;
const figure = (number) => String(+Number(number).toPrecision(4));
const isPartial = (sample) => sample.score > 0 && sample.score < 1;

// A block that the cap cut off has no end.
const CODE = /(^[ \t]*```[^`\n]*\n|<tool_call>\n?)([\s\S]*?)(^[ \t]*```[ \t]*$\n?|<\/tool_call>\n?|(?![\s\S]))/gm;
const CONTROL_TOKEN = /(<[|｜][^<>\s]{1,40}[|｜]>|<\/?(?:start_of_turn|end_of_turn|tool_response)>)/;
const VERDICT = /^(.*\b(?:verdict|score)[*_` ]*[:：].*)\s*(?![\s\S])/im;

function sampleBadge(sample) {
  const measured = (index.measures[sample.run].metric || isPartial(sample)) && valueOf(sample) != null;
  return measured ? badge("measured", figure(valueOf(sample))) : badge(sample.outcome);
}

function answerLine(label, text, pattern) {
  return element("span", "clip", muted(`${label} `), text === null ? muted("none") : richAnswer(text, pattern));
}

function problemLine(problem, caption, pattern) {
  const text = problem.text.slice(0, 240).replace(/\s+/g, " ");
  return element("span", "clip", richText(text, pattern, true), element("small", "", caption));
}

// Every character is kept: fences and markers are only dimmed.
function withCode(text, pattern, isProgram = false) {
  const blocks = [...text.matchAll(CODE)];
  if (isProgram && text && !blocks.length) return [element("code", "code", marked(text, pattern))];
  const [parts, syntax] = [[], (mark) => element("span", "syntax", mark)];
  let done = 0;
  for (const { 0: whole, 1: opening, 2: code, 3: closing, index: start } of blocks) {
    const block = element("code", "code", syntax(opening), marked(code, pattern), syntax(closing));
    parts.push(richText(text.slice(done, start), pattern), block);
    done = start + whole.length;
  }
  return [...parts, richText(text.slice(done), pattern)];
}

function reply(text, sample, pattern) {
  const end = text.includes("</think>") ? text.lastIndexOf("</think>") + "</think>".length : 0;
  const thinking = end ? [element("span", "thinking", ...withCode(text.slice(0, end), pattern))] : [];
  const answer = withCode(text.slice(end), pattern, index.programs[sample.run]);
  return element("div", `text response ${sample.outcome}`, ...thinking, ...answer);
}

function verbatim(kind, text, pattern) {
  const parts = pattern?.test(text) ? [text] : text.split(CONTROL_TOKEN);
  return element("div", `text ${kind}`, ...parts.map((part, i) => (i % 2 ? element("span", "syntax", part) : marked(part, pattern))));
}

function verdict(text, pattern) {
  const start = text.match(VERDICT)?.index ?? text.length;
  return element("div", "text verdict", richText(text.slice(0, start), pattern), element("b", "", marked(text.slice(start), pattern)));
}

function choiceTable(choices, sample, pattern) {
  const heads = ["", "Choice", "Log-likelihood (acc)", "Per character (acc_norm)", "Chosen by"];
  const line = (tag, cells) => element("tr", "", ...cells.map((cell, i) => element(tag, i === 2 || i === 3 ? "number wrap" : "", cell)));
  const rows = choices.map(({ title, text }) => {
    const [letter, ...figures] = title.split("\t");
    const row = line("td", [letter, richText(text, pattern), ...figures]);
    row.classList.toggle("top", letter === sample.answer);
    return row;
  });
  return element("div", "scroll", element("table", "choices", line("th", heads), ...rows));
}

function drawPanel({ kind, title, text }, sample, pattern) {
  if (kind === "prompt") {
    const node = element("details", "", element("summary", "muted", title), verbatim(kind, text, pattern));
    node.open = Boolean(pattern?.test(text));
    return [node];
  }
  const heading = element("h4", "", title);
  if (kind === "reply") return [heading, reply(text, sample, pattern)];
  if (kind === "verdict") return [heading, verdict(text, pattern)];
  return [heading, verbatim(kind === "detail" ? "prompt" : kind, text, pattern)];
}

function problemPanel(sample, pattern) {
  const { text, gold } = sample.problem;
  const isProgram = index.programs[sample.run] && /^(def|from|import|class) /m.test(text);
  return element(
    "div", "",
    element("div", "text problem", ...withCode(text, pattern, isProgram)),
    gold ? element("div", "text", muted("Gold "), richAnswer(gold, pattern)) : "",
  );
}

async function responsePanel(sample, pattern) {
  const [{ response, prompt, panels }] = await Promise.all([textsOf(sample), learnResponseFormulas()]);
  const facts = details([
    isPartial(sample) && `score ${figure(sample.score)}`,
    ...Object.entries(sample.metrics ?? {}).map(([name, value]) => value != null && `${name} ${figure(value)}`),
    sample.rule && `rule ${sample.rule}`,
    tokens(sample),
    sample.finish_reason && `ended by ${sample.finish_reason}`,
  ]);
  const answer = sample.answer === null ? [] : [muted(" Answer "), richAnswer(sample.answer, pattern), muted(facts && " ·")];
  const node = element("div", "", element("div", "text", sampleBadge(sample), ...answer, muted(` ${facts}`)));
  const choices = panels.filter(({ kind }) => kind === "choice");
  const hasTurns = panels.some(({ kind }) => kind === "reply");
  if (choices.length) node.append(choiceTable(choices, sample, pattern));
  else if (!hasTurns && (response || sample.outcome !== "measured")) node.append(reply(response, sample, pattern));
  if (prompt) panels.push({ kind: "prompt", title: `The ${hasTurns ? "last " : ""}prompt, as the model saw it`, text: prompt });
  node.append(...panels.flatMap((panel) => (panel.kind === "choice" ? [] : drawPanel(panel, sample, pattern))));
  return node;
}
