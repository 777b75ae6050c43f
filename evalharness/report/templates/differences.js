// Two runs side by side on the problems where they differ, counted by what the worse one did.

const CAUSES = { cut_off: "Cut off", no_answer: "No answer", another_answer: "Another answer", error: "Error or timeout" };
const SIDES = ["left", "right"];
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const mean = (group) => sum(group.map((sample) => valueOf(sample))) / group.length;
// Higher is better.
const merit = (group) => (index.measures[group[0].run].lower_is_better ? -1 : 1) * +mean(group).toPrecision(12);

function faultOf(sample) {
  if (sample.outcome === "correct") return null;
  if (sample.outcome === "error" || sample.outcome === "timeout") return "error";
  if (sample.cutOff) return "cut_off";
  return sample.outcome === "no_answer" ? "no_answer" : "another_answer";
}

// With several samples a problem, the fault whose share grew most.
function causeOf(better, worse) {
  const share = (group, cause) => group.filter((sample) => faultOf(sample) === cause).length / group.length;
  const growth = (cause) => share(worse, cause) - share(better, cause);
  const causes = Object.keys(CAUSES).filter((cause) => share(worse, cause));
  return causes.sort((a, b) => growth(b) - growth(a))[0] ?? "another_answer";
}

// The sample that shows why its run won or lost.
function telling({ groups, winner, cause }, side) {
  const [group, won] = [groups[side], winner === SIDES[side]];
  const faulty = won ? [] : group.filter((sample) => faultOf(sample) === cause);
  return (faulty.length ? faulty : group).toSorted((a, b) => (won ? 1 : -1) * (merit([b]) - merit([a])))[0];
}

function groupBadge(group, better) {
  if (group.length === 1) return sampleBadge(group[0]);
  const counted = !index.measures[group[0].run].metric && !group.some(isPartial);
  const text = counted ? `${sum(group.map((sample) => sample.score))} of ${group.length}` : figure(mean(group));
  return badge(better ? "correct" : "wrong", text);
}

async function sidePanel(difference, side) {
  const [group, first] = [difference.groups[side], telling(difference, side)];
  const title = element("h3", "", index.runs[first.run], " ");
  const node = element("div", "", title, await responsePanel(first));
  if (group.length > 1) {
    const choice = element("select", "", ...group.map((sample) => new Option(`sample ${sample.sample}: ${sample.outcome}`)));
    choice.selectedIndex = group.indexOf(first);
    choice.ariaLabel = "Sample";
    choice.onchange = async () => {
      const panel = await responsePanel(group[choice.selectedIndex]);
      node.lastChild.replaceWith(panel);
    };
    title.append(choice);
  }
  return node;
}

function drawCauses(differences, form) {
  const causes = [...Object.keys(CAUSES), ""];
  const cell = (winner, cause) => {
    const number = differences.filter((one) => one.winner === winner && (!cause || one.cause === cause)).length;
    if (!number) return element("td", "number muted", "0");
    const link = element("a", "", count(number));
    link.href = `#${new URLSearchParams({ at: "differences", left: form.left.value, right: form.right.value, winner, cause })}`;
    if (form.winner.value === winner && form.cause.value === cause) link.ariaCurrent = true;
    return element("td", "number", link);
  };
  const worse = (winner) => index.runs[form[winner === "left" ? "right" : "left"].value];
  document.getElementById("causes").replaceChildren(
    element("tr", "", element("th", "", "Problems lost by"), ...causes.map((cause) => element("th", "number wrap", CAUSES[cause] ?? "All"))),
    ...SIDES.toReversed().map((winner) => element("tr", "", element("td", "", worse(winner)), ...causes.map((cause) => cell(winner, cause)))),
  );
}

async function exported(difference) {
  const { id, problem } = difference.groups[0][0];
  const record = { id, problem: problem.text, gold: problem.gold, better: difference.winner, cause: difference.cause };
  for (const [side, name] of SIDES.entries()) {
    const sample = telling(difference, side);
    const { response } = await textsOf(sample);
    const own = { run: index.labels[sample.run], score: mean(difference.groups[side]), outcome: sample.outcome, answer: sample.answer, response };
    for (const [key, value] of Object.entries(own)) record[`${name}_${key}`] = value;
  }
  return record;
}

function asCsv(records) {
  // A spreadsheet would run a model's "=…" as a formula, and read "1/2" as a date.
  const asText = (text) => (/^(\s*[=+\-@＝＋－＠]|[\t\r]|\d+[/:-][\d/:-]+$)/.test(text) ? `'${text}` : text);
  const cell = (value) => (typeof value === "string" ? `"${asText(value).replaceAll('"', '""')}"` : (value ?? ""));
  return "\ufeff" + [Object.keys(records[0]), ...records.map(Object.values)].map((line) => `${line.map(cell)}\r\n`).join("");
}

async function download(differences, format) {
  const records = await Promise.all(differences.map(exported));
  const text = format === "csv" ? asCsv(records) : records.map((record) => `${JSON.stringify(record)}\n`).join("");
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(element("a"), { href, download: `differences.${format}` }).click();
}

async function findDifferences(form) {
  const [left, right] = SIDES.map((side) =>
    Map.groupBy(samples.filter((sample) => sample.run === +form[side].value && valueOf(sample) != null), (sample) => sample.problem),
  );
  const shared = [...left].filter(([problem]) => right.has(problem)).map(([problem, group]) => [group, right.get(problem)]);
  const differences = shared.flatMap((groups) => {
    const lead = merit(groups[0]) - merit(groups[1]);
    return lead ? { groups, winner: lead > 0 ? "left" : "right", cause: causeOf(...(lead > 0 ? groups : groups.toReversed())) } : [];
  });
  drawCauses(differences, form);
  const items = differences.filter((one) => ["winner", "cause"].every((key) => !form[key].value || form[key].value === one[key]));
  for (const button of form.querySelectorAll("[data-export]")) {
    button.disabled = !items.length;
    button.onclick = () => download(items, button.dataset.export);
  }
  const [wins, losses] = SIDES.map((side) => count(differences.filter((one) => one.winner === side).length));
  return {
    items,
    description: shared.length
      ? `${plural(items.length, "problem")}. Of ${count(shared.length)} shared, left is better on ${wins} and right on ${losses}.`
      : "These runs share no problem.",
    key: ({ groups }) => groups[0][0].place,
    head: ({ groups, winner, cause }) => [
      ...groups.map((group, side) => groupBadge(group, winner === SIDES[side])),
      problemLine(groups[0][0].problem, `${groups[0][0].id} · ${CAUSES[cause].toLowerCase()}`),
      groups[0][0].problem.gold ? answerLine("Gold", groups[0][0].problem.gold) : "",
    ],
    body: async (one) => [problemPanel(one.groups[0][0]), element("div", "sides", await sidePanel(one, 0), await sidePanel(one, 1))],
  };
}

const differencesSection = document.getElementById("differences");
const options = Object.entries(CAUSES).map(([cause, title]) => new Option(title.toLowerCase(), cause));
differencesSection.querySelector("[name=cause]").append(...options);
addList(differencesSection, { page: "pairs", open: "pair" }, findDifferences, { openFirst: true });
