// The address holds the whole view, so it can be reloaded, copied and gone back to. A control
// only ever changes the address, and each list draws itself from that.

const PAGE_ROWS = 20;
const address = () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : `at=${location.hash.slice(1)}`);
const lists = [];

function changed(changes) {
  const view = address();
  for (const [key, value] of Object.entries(changes)) (value ?? "") === "" ? view.delete(key) : view.set(key, value);
  return `#${view}`;
}

function go(hash, { replace = false, scroll = false } = {}) {
  history[replace || hash === location.hash ? "replaceState" : "pushState"]({}, "", hash);
  return followAddress(scroll);
}

async function followAddress(scroll) {
  const view = address();
  typesetSwitch.checked = view.get("typeset") !== "off";
  if (typesetSwitch.checked !== (followAddress.typeset ?? true)) redrawFormulas();
  followAddress.typeset = typesetSwitch.checked;
  await Promise.all(lists.map((list) => list(view)));
  if (!scroll || !location.hash) return;
  const target = document.getElementById(view.get("at") ?? "samples");
  (target?.querySelector(".row[open].linked") ?? target)?.scrollIntoView();
}

// A section with filters, and rows a page at a time. `keys` names its page and its open rows in the
// address. `find(form, isStale)` gives the `items`, their `description`, and an item's `key`, `head` and `body`.
function addList(section, keys, find, { openFirst = false } = {}) {
  const [form, rows, output] = ["form", ".rows", "output"].map((name) => section.querySelector(name));
  const inputs = [...form.querySelectorAll("[name]")];
  const initial = new Map(inputs.map((input) => [input, input.querySelector("[selected]")?.value ?? ""]));
  const here = (changes) => changed({ ...changes, at: section.id });
  let shown = {};

  function row(item, found) {
    const node = element("details", "row", element("summary", "", ...found.head(item)));
    node.dataset.key = found.key(item);
    node.fill = () => (node.filled ??= found.body(item).then((parts) => node.append(element("div", "detail", ...parts))));
    node.firstChild.onclick = (event) => {
      event.preventDefault();
      const open = [...rows.children].filter((other) => other.open !== (other === node));
      go(here({ [keys.open]: open.map((other) => other.dataset.key).join() || (openFirst ? "none" : "") }));
    };
    return node;
  }

  function turnTo(page, found) {
    const [start, total] = [(page - 1) * PAGE_ROWS, found.items.length];
    rows.replaceChildren(...found.items.slice(start, start + PAGE_ROWS).map((item) => row(item, found)));
    const range = total > PAGE_ROWS ? `${count(start + 1)}–${count(start + rows.children.length)} of ` : "";
    output.textContent = range + found.description;
    for (const button of section.querySelectorAll("[data-step]")) {
      const next = page + +button.dataset.step;
      button.disabled = next < 1 || (next - 1) * PAGE_ROWS >= total;
      button.onclick = () => go(here({ [keys.page]: next > 1 ? next : "", [keys.open]: "" }));
    }
  }

  lists.push(async (view) => {
    for (const input of inputs) {
      const value = view.get(input.name) ?? initial.get(input);
      if (input.value !== value) input.value = value;
      if (input.selectedIndex < 0) input.value = initial.get(input);
    }
    const query = JSON.stringify(inputs.map((input) => input.value));
    if (query !== shown.query) {
      const fresh = (shown = { query });
      rows.ariaBusy = true;
      fresh.found = find(form, () => shown !== fresh);
    }
    const mine = shown;
    const found = await mine.found;
    if (mine !== shown) return;
    const page = Math.max(1, Math.min(parseInt(view.get(keys.page)) || 1, Math.ceil(found.items.length / PAGE_ROWS)));
    if (page !== mine.page) turnTo((mine.page = page), found);
    rows.ariaBusy = false;
    const open = view.get(keys.open)?.split(",");
    for (const node of rows.children) {
      node.open = open ? open.includes(node.dataset.key) : openFirst && node === rows.firstChild;
      node.classList.toggle("linked", Boolean(open));
    }
    await Promise.all([...rows.children].map((node) => node.open && node.fill()));
  });

  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    if (!target.name) return;
    // A word that is being typed is one step back, not one for each letter.
    const typing = target.localName === "input" && address().has(target.name) && !address().has(keys.open);
    go(here({ [target.name]: target.value, [keys.page]: "", [keys.open]: "" }), { replace: typing });
  };
}

typesetSwitch.oninput = () => go(changed({ typeset: typesetSwitch.checked ? "" : "off", at: address().get("at") || (location.hash ? "samples" : "scores") }), { replace: true });

// A figure's link starts a new view. A link to a section keeps the view that there is.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const hash = link.getAttribute("href");
  const asWritten = typesetSwitch.checked || hash.includes("typeset=") ? "" : "&typeset=off";
  go(hash.includes("=") ? hash + asWritten : changed({ at: hash.slice(1) }), { scroll: !link.closest("#causes") });
});

// The browser restores the place of a view that has been seen. One that was typed has no state.
addEventListener("popstate", (event) => {
  history.replaceState({}, "");
  followAddress(!event.state);
});
history.replaceState({}, "");
