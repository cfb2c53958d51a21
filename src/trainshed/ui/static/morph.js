// Updating a part of the page in place. Whatever stays keeps its focus, its selection and its scroll position.

// An element is the same as another if it has the same id, or with no id the same tag and classes.
const keyOf = (node) => (node.id ? `#${node.id}` : `${node.nodeName}.${node.className ?? ""}`);

// Whether a fold is open is the user's choice.
const isUsersAttribute = (element, name) => element.nodeName === "DETAILS" && name === "open";

function copyAttributes(element, wanted) {
  for (const name of new Set([...element.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (isUsersAttribute(element, name) || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

// The children that the element is to have: its own where they have a counterpart, and otherwise new ones.
function matchedChildren(element, wanted) {
  const unmatched = new Map();
  for (const child of element.childNodes) {
    const key = keyOf(child);
    if (!unmatched.has(key)) unmatched.set(key, []);
    unmatched.get(key).push(child);
  }
  return [...wanted.childNodes].map((wantedChild) => {
    const child = unmatched.get(keyOf(wantedChild))?.shift();
    if (!child) return document.importNode(wantedChild, true);
    update(child, wantedChild);
    return child;
  });
}

// The text between two tags that only lays the template out. Moving it loses nothing, unlike moving an element.
const isSpacing = (node) => node?.nodeType === Node.TEXT_NODE && !node.data.trim();

function setChildren(element, children) {
  const kept = new Set(children);
  for (const child of [...element.childNodes]) {
    if (!kept.has(child)) child.remove();
  }
  let place = element.firstChild;
  for (const child of children) {
    while (place !== child && isSpacing(place)) {
      const spacing = place;
      place = place.nextSibling;
      spacing.remove(); // its own turn puts it back
    }
    if (place === child) place = place.nextSibling;
    else element.insertBefore(child, place);
  }
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeType === Node.ELEMENT_NODE) {
    copyAttributes(node, wanted);
    setChildren(node, matchedChildren(node, wanted));
  } else {
    node.data = wanted.data;
  }
}

// Makes an element equal to `wanted`.
export function morph(element, wanted) {
  const focused = document.activeElement;
  update(element, wanted);
  // A row that changes places leaves the page for a moment, and so loses the focus.
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}
