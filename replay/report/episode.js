// An episode's transcript, on a page of its own or beside another.

const LONG_PROMPT = 600;
const LONG_TEXT = 1500;

const heldEpisode = (step, id) => report.episodes.find((each) => each.step === step && each.id === id);
const backLink = () =>
  element("a", { className: "back", href: (find("nav a[href*='#skills']") ?? find("nav a")).hash }, "← All skills");
const pageHeading = (text) => element("h1", {}, element("bdi", {}, text));
const shellWord = (text) => (/^[\w.:@/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const episodeCommand = (step, id) => element("code", {}, `replay episode RUN ${shellWord(id)} --step ${step}`);

function quoted(caption, text, className = "") {
  const scrolls = text.length > LONG_TEXT ? { className: `${className} long`, tabIndex: 0 } : { className };
  return element("figure", {}, element("figcaption", {}, caption), element("pre", scrolls, text));
}

function skillList(lead, ids) {
  const links = ids.flatMap((id) => [", ", skillsById.has(id) ? skillLink(id) : id]).slice(1);
  return note(`${lead}: `, ...(ids.length ? links : ["none"]), ".");
}

function turnOf({ number, speaker, skills, shown, reply, errors, status }, earlier) {
  const skipped = number - earlier.number - 1;
  const summary = element("summary", {}, `It was shown ${counted(shown.length, "character")}`);
  const prompt =
    shown.length > LONG_PROMPT
      ? element("details", {}, summary, element("pre", {}, shown))
      : shown !== "" && quoted("It was shown", shown);
  return element(
    "div",
    { className: "turn" },
    skipped > 0 && notice(`Left out: ${counted(skipped, "turn")}.`),
    paragraph(element("strong", {}, `Turn ${number}`), ` · the ${speaker}${status ? ` ${status}` : ""}`),
    speaker === "agent" &&
      String(skills.toSorted()) !== String(earlier.skills.toSorted()) &&
      skillList("Its skills", skills),
    prompt,
    quoted("It replied", reply, "reply"),
    errors !== "" && quoted("Standard error", errors),
  );
}

function transcriptOf({ outcome, metrics, task, given, withheld, turns }) {
  return [
    paragraph("Outcome: ", element("strong", {}, outcome), metrics && ` (${metrics})`),
    skillList("Given", given),
    withheld.length > 0 && skillList("Withheld", withheld),
    task !== "" && quoted("The task", task),
    ...turns.map((turn, index) => turnOf(turn, turns[index - 1] ?? { number: 0, skills: given })),
  ];
}

function showEpisode([step, id = ""]) {
  const episode = heldEpisode(Number(step), id);
  const title = `Episode ${id}, of step ${step}`;
  const command = episodeCommand(Number(step), id);
  const body = episode
    ? [...transcriptOf(episode), note(command, " prints it in full.")]
    : [notice("This report does not hold it. Try ", command, ".")];
  find("#episode").replaceChildren(element("div", {}, backLink(), pageHeading(title), ...body));
  return title;
}
