// Small pieces that several views share.
import { clock, count, percent } from "./format.js";
import { html, useLayoutEffect, useRef } from "./libraries.js";

export const linkTo = (name) => `#${new URLSearchParams({ experiment: name })}`;

export const Name = ({ children }) => html`<bdi class="name" title=${children}>${children}</bdi>`;

export const Problem = ({ error }) => error && html`<p class="problem" role="alert">${error.message}</p>`;

export const Card = ({ title, hint, tools, id, children }) => html`
  <section class="card" id=${id}>
    <header>
      <div><h2>${title}</h2>${hint && html`<p class="muted">${hint}</p>`}</div>
      ${tools}
    </header>
    ${children}
  </section>`;

export const Field = ({ label, hint, children }) => html`
  <label class="field"><span>${label} ${hint && html`<small>${hint}</small>`}</span>${children}</label>`;

export const Search = ({ label, onSearch }) => html`
  <input type="search" aria-label=${label} placeholder=${label} maxlength="200"
    onInput=${(event) => onSearch(event.target.value)} />`;

export const ShareBar = ({ share, colour }) => html`
  <span class="share">
    <span class="track"><span style=${{ width: `${100 * share}%`, background: colour }} /></span>
    <span>${percent(share)}</span>
  </span>`;

// After a failed poll, says how old the figures are.
export const Freshness = ({ error, at }) => at && html`
  <span class="freshness ${error ? "stale" : ""}">${error ? `As of ${clock(at)}` : "Live"}</span>`;

export function Pager({ paging: { found, page, page_rows: rows }, onPage }) {
  if (!found) return html`<p class="nothing">No name matches.</p>`;
  if (found <= rows) return null;
  const last = Math.min((page + 1) * rows, found);
  return html`
    <nav class="pager" aria-label="Pages">
      <span class="muted">${count(page * rows + 1)}–${count(last)} of ${count(found)}</span>
      <button disabled=${!page} onClick=${() => onPage(page - 1)}>Previous</button>
      <button disabled=${last === found} onClick=${() => onPage(page + 1)}>Next</button>
    </nav>`;
}

export function Dialog({ title, onClose, onSubmit, children }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}>
      <form onSubmit=${onSubmit}><h2>${title}</h2>${children}</form>
    </dialog>`;
}

export const fieldsOf = (form) => Object.fromEntries(new FormData(form));
