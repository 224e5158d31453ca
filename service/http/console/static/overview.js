// The list of experiments.
import { get, usePoll } from "./api.js";
import { amount, count, interval, liftText, plural, verdict } from "./format.js";
import { html, useState } from "./libraries.js";
import { Freshness, Name, Pager, Problem, Search, ShareBar, linkTo } from "./parts.js";

const REFRESH_MS = 3000;

const Welcome = ({ onCreate }) => html`
  <section class="card welcome">
    <img src="console/static/icon.svg" alt="" width="56" height="56" />
    <h1>No experiments yet</h1>
    <p class="muted">List what you could serve. manyarms chooses for each request, and moves traffic to what works.</p>
    <button class="primary" onClick=${onCreate}>Create your first experiment</button>
    <p class="muted">To watch simulated traffic instead, run <code>manyarms demo</code>.</p>
  </section>`;

function Row({ name, error, policy, arms, items, decisions, pending, leader, winner, lift, regret }) {
  const title = html`
    <th scope="row">
      <a href=${linkTo(name)}><${Name}>${name}<//></a>
      ${!error && html`<small>${items === undefined ? policy : plural(items, "item")} · ${plural(arms, "arm")}</small>`}
    </th>`;
  if (error) return html`<tr>${title}<td colspan="5" class="bad">${error}</td></tr>`;
  return html`
    <tr>
      ${title}
      <td class="number">${count(decisions)}<small class="wide">${count(pending)} pending</small></td>
      <td class="wide">
        ${leader
          ? html`<${Name}>${leader.name}<//><${ShareBar} share=${leader.share} />`
          : html`<span class="muted">No traffic yet</span>`}
      </td>
      <td class="number">
        <b class=${verdict(lift)}>${liftText(lift)}</b>
        ${lift && html`<small class="wide">against <${Name}>${lift.against}<//></small>`}
      </td>
      <td class="number wide">${decisions ? html`${amount(regret.value)}<small>${interval(regret.interval)}</small>` : amount(null)}</td>
      <td class="wide">
        ${winner === null ? html`<span class="muted">${items === undefined ? "Not yet" : "Varies by item"}</span>` : html`<span class="chip good"><${Name}>${winner}<//></span>`}
      </td>
    </tr>`;
}

export function Overview({ onCreate }) {
  const [query, setQuery] = useState({ search: "", page: 0 });
  const poll = usePoll(() => get(`console/experiments?${new URLSearchParams(query)}`), REFRESH_MS, [query]);
  const { data, error } = poll;
  if (!data) return html`<${Problem} error=${error} />`;
  if (!data.total) return html`<${Problem} error=${error} /><${Welcome} onCreate=${onCreate} />`;
  return html`
    <div class="heading">
      <h1>Experiments</h1>
      <span class="chip">${count(data.total)}</span>
      <${Freshness} ...${poll} />
      <${Search} label="Find an experiment" onSearch=${(search) => setQuery({ search, page: 0 })} />
    </div>
    <${Problem} error=${error} />
    <section class="card ${error ? "old" : ""}" id="experiments">
      <div class="scroll">
        <table>
          <thead>
            <tr>
              <th>Experiment</th><th class="number">Decisions</th><th class="wide">Most served now</th>
              <th class="number" title="Coloured once its 95% interval excludes zero">Lift</th>
              <th class="number wide">Regret</th><th class="wide">Winner</th>
            </tr>
          </thead>
          <tbody>${data.rows.map((row) => html`<${Row} key=${row.name} ...${row} />`)}</tbody>
        </table>
      </div>
      <${Pager} paging=${data} onPage=${(page) => setQuery({ ...query, page })} />
    </section>`;
}
