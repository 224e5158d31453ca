// The vendored libraries define globals. Whatever is put into `html` is shown as text.
export const { render } = window.preact;
export const { useEffect, useLayoutEffect, useMemo, useRef, useState } = window.preactHooks;
export const html = window.htm.bind(window.preact.h);
export const { uPlot } = window;
