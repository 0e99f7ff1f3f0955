/** A string is always text, never markup. What is absent is left out. */
export type Content = Node | string | number | false | undefined;

export function byId<Kind extends Element>(id: string, kind: new () => Kind): Kind {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${id}`);
}

/** `selector` is a tag and its classes, such as `span.dot.good`. */
export function element(selector: string, ...contents: Content[]): HTMLElement {
  const [tag = "div", ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const content of contents)
    if (content !== undefined && content !== false) made.append(content instanceof Node ? content : String(content));
  return made;
}

export function withAttributes<Kind extends Element>(target: Kind, attributes: Record<string, string>): Kind {
  for (const [name, value] of Object.entries(attributes)) target.setAttribute(name, value);
  return target;
}

/**
 * Makes `parent`'s children equal to `wanted`. It changes only what differs, so that selected text and scroll positions
 * survive an update.
 */
export function show(parent: Element, wanted: readonly Node[]): void {
  const shown = [...parent.childNodes];
  for (const [index, node] of wanted.entries()) {
    const old = shown[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) continue;
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) show(old, [...node.childNodes]);
    else old.replaceWith(node);
  }
  for (const old of shown.slice(wanted.length)) old.remove();
}

/** Gives a list its options, each as its value and its label. The choice stays if it is still among them. */
export function showOptions(select: HTMLSelectElement, options: readonly (readonly [string, string])[]): void {
  const chosen = select.value;
  show(
    select,
    options.map(([value, label]) => withAttributes(element("option", label), { value })),
  );
  const wanted = options.some(([value]) => value === chosen) ? chosen : (options[0]?.[0] ?? "");
  if (select.value !== wanted) select.value = wanted;
}

/** Calls back with `data-NAME` of what is clicked in `parent`. Its children come and go, and so have no listeners. */
export function onChoice(parent: Element, name: string, choose: (value: string) => void): void {
  parent.addEventListener("click", ({ target }) => {
    const value = (target as Element).closest(`[data-${name}]`)?.getAttribute(`data-${name}`);
    if (typeof value === "string") choose(value);
  });
}
