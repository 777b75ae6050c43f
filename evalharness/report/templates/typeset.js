// Text with its formulas typeset. Text only ever enters the page as text nodes, and a formula
// only as the MathML that formulas.py made of it, once that is seen to hold nothing else.

const MATHML = "http://www.w3.org/1998/Math/MathML";
const formulas = new Map(Object.entries(index.formulas)); // by their text, with blanks collapsed
const typesetSwitch = document.querySelector("[name=typeset]");
let responseFormulas;

// They are many, and are needed only once a sample is opened.
function learnResponseFormulas() {
  return (responseFormulas ??= unpack("formulas").then(async (packed) => {
    for (const [written, mathml] of Object.entries(await packed.json())) formulas.set(written, mathml);
  }));
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// `pattern` marks what was searched for. A formula that holds a match is left as written.
function richText(text, pattern, oneLine = false) {
  const fragment = new DocumentFragment();
  let done = 0;
  for (const match of text.matchAll(new RegExp(index.formulaPattern, "g"))) {
    const math = !pattern?.test(match[0]) && formula(match[0]);
    if (!math) continue;
    if (oneLine) math.removeAttribute("display");
    let [start, end] = [match.index, match.index + match[0].length];
    if (math.hasAttribute("display")) {
      start -= start > done && text[start - 1] === "\n";
      end += text[end] === "\n";
    }
    fragment.append(marked(text.slice(done, start), pattern), switchable(math, text.slice(start, end)));
    done = end;
  }
  fragment.append(marked(text.slice(done), pattern));
  return fragment;
}

function richAnswer(text, pattern) {
  const math = formula(text);
  return math ? switchable(math, text) : richText(text, pattern, true);
}

function marked(text, pattern) {
  const fragment = new DocumentFragment();
  (pattern ? text.split(pattern) : [text]).forEach((part, index) =>
    fragment.append(index % 2 ? element("mark", "", part) : part),
  );
  return fragment;
}

// Null for one that could not be typeset.
function formula(written) {
  const holder = document.createElement("template");
  holder.innerHTML = formulas.get(written.replace(/[ \t\r\n]+/g, " ")) ?? "";
  const isInert = (node) =>
    (node.namespaceURI === MATHML || /^(b|i|em|code|span)$/.test(node.localName)) &&
    !node.getAttributeNames().some((name) => /^(on.*|href|id)$/.test(name));
  return [...holder.content.querySelectorAll("*")].every(isInert) ? holder.content.firstElementChild : null;
}

function switchable(math, written) {
  const node = element("span", "formula");
  node.redraw = () => node.replaceChildren(typesetSwitch.checked ? math : written);
  node.redraw();
  return node;
}

// Formulas change where they stand, and each box that scrolls keeps the line that was at its top.
function redrawFormulas() {
  const top = (node) => node.getBoundingClientRect().top;
  const scrolled = [...document.querySelectorAll(".text")].filter((box) => box.scrollTop);
  const places = [...scrolled, document.documentElement].flatMap((box) => {
    const edge = box === document.documentElement ? 0 : top(box);
    const fixed = [...box.querySelectorAll(".formula, .text, .row, h2")].filter(
      (node) => node.checkVisibility() && !scrolled.some((inner) => inner !== box && inner.contains(node.parentNode)),
    );
    const anchor = fixed.find((node) => top(node) >= edge) ?? fixed.at(-1);
    const offset = () => top(anchor) - (box === document.documentElement ? 0 : top(box));
    return anchor ? { box, offset, before: offset() } : [];
  });
  for (const node of document.querySelectorAll(".formula")) node.redraw();
  for (const { box, offset, before } of places) {
    const moved = offset() - before;
    box.scrollTop += moved;
  }
}
