// The only ways in which text reaches the page. Each makes text nodes, so nothing that a server says is markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// setText and setChildren leave alone what has not changed, so that a screen reader does not repeat it.
export function setText(node, text = "") {
  if (node.textContent !== text) node.textContent = text;
}

export function setChildren(node, children) {
  const isInPlace = (child, i) => child.isEqualNode(node.childNodes[i]);
  const unchanged = children.length === node.childNodes.length && children.every(isInPlace);
  if (!unchanged) node.replaceChildren(...children);
}

// hasSelection reports whether the user has selected text in node, which a change to it would take away.
export function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
