// The page's frame. The address's fragment says which experiment is shown.
import { events, hasKey, setKey } from "./api.js";
import { CreateDialog } from "./create.js";
import { Experiment } from "./experiment.js";
import { html, render, useEffect, useLayoutEffect, useState } from "./libraries.js";
import { Overview } from "./overview.js";
import { Dialog, Field, fieldsOf } from "./parts.js";

const shownName = () => new URLSearchParams(location.hash.slice(1)).get("experiment");

function KeyDialog({ reason, onClose }) {
  function use(key) {
    onClose();
    setKey(key);
  }
  function submit(event) {
    event.preventDefault();
    use(fieldsOf(event.target).key.trim());
  }
  return html`
    <${Dialog} title="Enter a key" onClose=${onClose} onSubmit=${submit}>
      <p class="muted">A read key shows the figures. An admin key can also create, pause and try. It is kept until this tab closes.</p>
      <${Field} label="Key">
        <input name="key" type="password" required autocomplete="off" pattern="[ -~]+" title="ASCII characters only" />
      <//>
      ${reason && html`<p class="problem" role="alert">${reason}</p>`}
      <footer>
        ${hasKey() && html`<button type="button" class="quiet" onClick=${() => use(null)}>Forget key</button>`}
        <button type="button" onClick=${onClose}>Cancel</button>
        <button class="primary">Continue</button>
      </footer>
    <//>`;
}

function App() {
  const [name, setName] = useState(shownName);
  const [creating, setCreating] = useState(false);
  const [keyReason, askForKey] = useState(null);
  const [locked, setLocked] = useState(hasKey);
  useLayoutEffect(() => {
    addEventListener("hashchange", () => setName(shownName()));
    events.addEventListener("refused", (event) => {
      setLocked(true);
      askForKey(event.detail);
    });
  }, []);
  useEffect(() => {
    document.title = name ? `${name} · manyarms` : "manyarms";
    scrollTo(0, 0);
  }, [name]);
  const create = () => setCreating(true);
  return html`
    <header class="top">
      <div>
        <a class="brand" href="#"><img src="console/static/icon.svg" alt="" width="26" height="26" />manyarms</a>
        <a class="wide" href="docs">API</a>
        ${locked && html`<button onClick=${() => askForKey("")}>Key</button>`}
        <button class="primary" onClick=${create}>New experiment</button>
      </div>
    </header>
    <main>${name ? html`<${Experiment} key=${name} name=${name} />` : html`<${Overview} onCreate=${create} />`}</main>
    ${creating && html`<${CreateDialog} onClose=${() => setCreating(false)} />`}
    ${keyReason !== null && html`<${KeyDialog} reason=${keyReason} onClose=${() => askForKey(null)} />`}`;
}

render(html`<${App} />`, document.getElementById("app"));
