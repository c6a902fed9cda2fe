// Makes the page look like a fresh copy without replacing it, so that focus, selection and half-written notes survive.

// The reader or the script sets these, so the fresh copy knows no better.
const OURS = new Set(["open", "aria-busy", "aria-disabled", "tabindex"]);

// A table's row is known by its first link, so that it is moved and not rewritten when a row comes before it.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return null;
  return node.dataset.key ?? node.getAttribute("id") ?? (node.matches("tr") && node.querySelector("a")?.href);
}

function morph(old, fresh, isInUse) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OURS.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh, isInUse);
}

// An element that the fresh copy lacks stays where it is, marked as gone, as long as `isInUse` says so.
export function morphChildren(old, fresh, isInUse) {
  const unused = new Set(old.childNodes);
  const pairs = [...fresh.childNodes].map((wanted) => {
    const key = keyOf(wanted);
    const existing = [...unused].find((node) => node.nodeName === wanted.nodeName && keyOf(node) === key);
    unused.delete(existing);
    return [existing, wanted];
  });
  for (const node of unused) {
    if (node.nodeType === Node.ELEMENT_NODE && isInUse(node)) node.classList.add("gone");
    else if (!node.matches?.("[data-ours]")) node.remove();
  }
  // Moving a node takes its focus away, so the one that has it stays put and the others move round it.
  let previous = null;
  for (const [existing, wanted] of pairs) {
    const node = existing ?? wanted;
    if (existing) morph(existing, wanted, isInUse);
    let place = previous ? previous.nextSibling : old.firstChild;
    while (unused.has(place)) place = place.nextSibling;
    if (node !== place && !node.contains(document.activeElement)) old.insertBefore(node, place);
    previous = node;
  }
}
