// How many decisions get feedback, and how late it comes.
import { count, duration, percent } from "./format.js";
import { html } from "./libraries.js";
import { Card } from "./parts.js";

const MEANINGS = {
  applied: "Counted once",
  duplicate: "Sent again; nothing changed",
  late: "Came after the window had closed",
  refused: "Out of range, or in the wrong form",
  clipped: "Counted as the nearest end of the range",
  stale: "From before a reset",
  ignored: "For a forced decision",
};
const WORRYING_SHARE = 0.05;
const BIN_RATIO = Math.SQRT2;

function warningsOf({ feedback, definition, ignored_context: ignored }) {
  const received = feedback.applied + feedback.late + feedback.refused;
  const worrying = (status) => feedback[status] > WORRYING_SHARE * received && percent(feedback[status] / received);
  const unknown = Object.keys(ignored);
  return [
    worrying("late") && `${worrying("late")} of feedback came too late to count. Lengthen the window of ${duration(definition.reward.window)}.`,
    worrying("refused") && `${worrying("refused")} of feedback was refused. Check the reward’s range.`,
    unknown.length && `Context that the definition lacks was ignored: ${unknown.join(", ")}.`,
  ].filter(Boolean);
}

// The service leaves out empty bins, so each is placed by its edge.
function Delays({ histogram, p50, p90, p99 }) {
  const [[shortest], [longest]] = [histogram[0], histogram.at(-1)];
  const column = (edge) => 1 + Math.round(Math.log(edge / shortest) / Math.log(BIN_RATIO));
  const tallest = Math.max(...histogram.map(([, answers]) => answers));
  return html`
    <h3>Delay to the first reward <small>median ${duration(p50)} · 90% ${duration(p90)} · 99% ${duration(p99)}</small></h3>
    <div class="histogram" role="img" aria-label="Distribution of delays">
      ${histogram.map(([edge, answers]) => html`
        <span title="${count(answers)} within ${duration(edge)}" style=${{ gridColumn: `${column(edge)}`, height: `${(100 * answers) / tallest}%` }} />`)}
    </div>
    <p class="ends muted"><span>${duration(shortest)}</span><span>${duration(longest)}</span></p>`;
}

export function Feedback({ figures }) {
  const { feedback, pending, unconfirmed, definition } = figures;
  const Count = (name, value, meaning) => html`
    <div title=${meaning}><dt>${name}</dt><dd class=${value ? "" : "unsure"}>${count(value)}</dd></div>`;
  return html`
    <${Card} id="feedback" title="Feedback" hint="How rewards are joining their decisions">
      ${warningsOf(figures).map((warning) => html`<p class="warning">${warning}</p>`)}
      <dl class="counts">
        ${Count("pending", pending, "Decisions whose window is still open")}
        ${Object.entries(MEANINGS).map(([status, meaning]) => Count(status, feedback[status], meaning))}
        ${definition.confirm && Count("unconfirmed", unconfirmed, "Not reported as shown")}
      </dl>
      ${feedback.delay.histogram.length ? html`<${Delays} ...${feedback.delay} />` : html`<p class="nothing">No reward has arrived yet.</p>`}
    <//>`;
}
