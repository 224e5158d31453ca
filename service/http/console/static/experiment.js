// One experiment's page.
import { get, path, usePoll } from "./api.js";
import { Arms } from "./arms.js";
import { Charts, useColours } from "./charts.js";
import { Feedback } from "./feedback.js";
import { amount, count, duration, interval, liftText, moment, percent, plural, verdict } from "./format.js";
import { Items } from "./items.js";
import { html, useState } from "./libraries.js";
import { Freshness, Name, Problem } from "./parts.js";
import { Trial } from "./trial.js";

const REFRESH_MS = 2000;
const LIFT_METHODS = {
  exact: "exact",
  holdout: "by the holdout",
  weighted: "weighted by probability",
  model: "modelled",
  bounds: "only bounded; a holdout would measure it",
};

async function load(name, query) {
  const [figures, history] = await Promise.all([
    get(`${path`console/experiments/${name}`}?${new URLSearchParams(query)}`),
    get(path`experiments/${name}/history`),
  ]);
  return { figures, history };
}

function traits({ policy, arms, priced, definition: { reward, control, holdout, explore, sticky, context, items } }) {
  const features = Object.keys(context).length + Object.keys(items ?? {}).length;
  return [
    items ? "catalogue" : policy,
    plural(arms, priced && !items ? "price" : "arm"),
    `window ${duration(reward.window)}`,
    reward.goal === "minimize" && "lower is better",
    features && plural(features, "feature"),
    control !== null && `control: ${control}`,
    holdout && `holdout ${percent(holdout)}`,
    explore && `explore ${percent(explore)}`,
    sticky && `sticky ${duration(sticky)}`,
  ].filter(Boolean);
}

function baselineOf({ against, earlier_controls: earlier }, { control }) {
  if (earlier.length) return "each decision’s control";
  if (against === control) return "the control";
  return against === "uniform" ? "an even split" : html`the last control, <${Name}>${against}<//>`;
}

const Tile = ({ title, value, tone = "", children }) => html`
  <section class="card tile" id=${title.toLowerCase()}>
    <h2>${title}</h2>
    <b class=${tone}>${value}</b>
    ${children}
  </section>`;

const Winner = ({ winner, leader }) => html`
  <${Tile} title="Winner" value=${winner === null ? "Not yet" : html`<${Name}>${winner}<//>`} tone=${winner === null ? "unsure" : "good"}>
    <p>${winner === null ? "No arm is shown to beat all others" : "Beats every other listed arm at 95%"}</p>
    ${leader && html`<p><${Name}>${leader.name}<//> gets ${percent(leader.share)} now</p>`}
  <//>`;

function Tiles({ figures: { decisions, observations, pending, lift, regret, winner, leader, priced, items, definition }, history }) {
  const isCatalogue = items !== undefined;
  const unit = priced ? "profit" : "reward";
  return html`
    <div class="tiles">
      <${Tile} title="Decisions" value=${count(decisions)}>
        <p>${count(observations)} observed, ${count(pending)} pending</p>
        ${history.start && html`<p>since ${moment(history.start)}</p>`}
      <//>
      <${Tile} title="Lift" value=${liftText(lift)} tone=${verdict(lift)}>
        ${lift
          ? html`<p>95%: ${interval(lift.interval)} a decision</p>
              <p>against ${baselineOf(lift, definition)}, ${LIFT_METHODS[lift.method]}</p>
              ${lift.method !== "bounds" && html`<p>${amount(lift.total)} in all (${interval(lift.total_interval)})</p>`}`
          : html`<p>Nothing to compare yet</p>`}
      <//>
      <${Tile} title="Regret" value=${amount(regret.value)}>
        <p>${regret.kind === "exact" ? "Exact, from full feedback" : `95%: ${interval(regret.interval)}`}</p>
        <p>${isCatalogue ? "profit lost against each item’s best price, as the model expected" : `${unit} lost against the best arm`}</p>
      <//>
      ${isCatalogue
        ? html`<${Tile} title="Items" value=${count(items)}><p>Each has its own best price, so no arm wins</p><//>`
        : html`<${Winner} winner=${winner} leader=${leader} />`}
    </div>`;
}

export function Experiment({ name }) {
  const [query, setQuery] = useState({ search: "", page: 0 });
  const poll = usePoll(() => load(name, query), REFRESH_MS, [query]);
  const { error } = poll;
  const { figures, history } = poll.data ?? {};
  const colours = useColours(history);
  return html`
    <div class="heading">
      <a class="back" href="#">Experiments</a>
      <h1><${Name}>${name}<//></h1>
      ${figures && html`
        ${traits(figures).map((trait) => html`<span class="chip"><${Name}>${trait}<//></span>`)}
        <${Freshness} ...${poll} />`}
    </div>
    <${Problem} error=${error} />
    ${figures && html`
      <div class="stack ${error ? "old" : ""}">
        <${Tiles} figures=${figures} history=${history} />
        <${Charts} history=${history} colours=${colours} exact=${figures.regret.kind === "exact"} isCatalogue=${"items" in figures} />
        ${"items" in figures && html`<${Items} name=${name} />`}
        <${Arms} figures=${figures} colours=${colours} onQuery=${(changes) => setQuery({ ...query, ...changes })} />
        <div class="halves">
          <${Feedback} figures=${figures} />
          <${Trial} figures=${figures} />
        </div>
      </div>`}`;
}
