// A catalogue's items with their recommended prices, most visited first.
import { get, path, usePoll } from "./api.js";
import { amount, count, interval, price, verdict } from "./format.js";
import { html, useEffect, useState } from "./libraries.js";
import { Card, Name, Problem, Search } from "./parts.js";

// Each answer takes a look at every item, so the list is asked for less often than the figures.
const REFRESH_MS = 10_000;
const TYPING_MS = 200;
const PAGE_ROWS = 25;
const MOST_LISTED = 1000;

// The service has only a top list in this order, so a page is the end of one that is long enough.
async function load(name, { search, page }) {
  const end = (page + 1) * PAGE_ROWS;
  const query = new URLSearchParams({ order: "decisions", search, limit: Math.min(end + 1, MOST_LISTED) });
  const { items, total } = await get(`${path`experiments/${name}/items`}?${query}`);
  const shown = Math.min(page, Math.floor(Math.max(items.length - 1, 0) / PAGE_ROWS));
  return { rows: items.slice(shown * PAGE_ROWS, end), page: shown, hasMore: items.length > end, total, search };
}

function Row({ item }) {
  const moves = item.recommended_arm !== null;
  return html`
    <tr>
      <th scope="row"><${Name}>${item.id}<//></th>
      <td class="number wide">${count(item.decisions)}</td>
      <td class="number">${price(item.price)}</td>
      <td class="number">
        ${moves ? html`<b>${price(item.recommended_price)}</b><small><${Name}>${item.recommended_arm}<//></small>` : html`<span class="muted">keep</span>`}
      </td>
      <td class="number">
        ${moves ? html`<b class=${verdict(item)}>${amount(item.gain)}</b><small>${interval(item.interval)}</small>` : amount(null)}
      </td>
    </tr>`;
}

function Pages({ list: { rows, page, hasMore, total, search }, onPage }) {
  if (!page && !hasMore) return null;
  const last = page * PAGE_ROWS + rows.length;
  const rest = last === MOST_LISTED && last < total && ". Search for the others";
  return html`
    <nav class="pager" aria-label="Pages of items">
      <span class="muted">${count(page * PAGE_ROWS + 1)}–${count(last)}${!search && ` of ${count(total)}`}${rest}</span>
      <button disabled=${!page} onClick=${() => onPage(page - 1)}>Previous</button>
      <button disabled=${!hasMore} onClick=${() => onPage(page + 1)}>Next</button>
    </nav>`;
}

export function Items({ name }) {
  const [typed, setTyped] = useState("");
  const [query, setQuery] = useState({ search: "", page: 0 });
  useEffect(() => {
    const timer = setTimeout(() => typed !== query.search && setQuery({ search: typed, page: 0 }), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  const { data: list, error } = usePoll(() => load(name, query), REFRESH_MS, [query]);
  const tools = html`<${Search} label="Find an item" onSearch=${setTyped} />`;
  return html`
    <${Card} id="item-list" title="Items" hint="Most visited first. The gain is in profit a visit, with its 95% interval" tools=${tools}>
      <${Problem} error=${error} />
      ${list && !list.rows.length && html`
        <p class="nothing">${list.total ? "No id matches." : "An item appears with its first decision or import."}</p>`}
      ${list?.rows.length > 0 && html`
        <div class="scroll">
          <table>
            <thead>
              <tr>
                <th>Item</th><th class="number wide">Decisions</th><th class="number">List price</th>
                <th class="number" title="The list price is kept until another is likely to be better">Recommended</th>
                <th class="number" title="Coloured once its 95% interval excludes zero">Gain</th>
              </tr>
            </thead>
            <tbody>${list.rows.map((item) => html`<${Row} key=${item.id} item=${item} />`)}</tbody>
          </table>
        </div>
        <${Pages} list=${list} onPage=${(page) => setQuery({ ...query, page })} />`}
    <//>`;
}
