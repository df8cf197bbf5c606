// The only ways in which text reaches the page. Each makes text nodes, so nothing that a server says is markup.

export const byId = (id) => document.getElementById(id);

const escaped = (character) => {
  const hex = character.codePointAt(0).toString(16);
  return hex.length > 4 ? `\\U${hex.padStart(8, "0")}` : `\\u${hex.padStart(4, "0")}`;
};

// inOrder spells out the characters that would have the text around them read in another order.
const inOrder = (text) => text.replace(/\p{Bidi_Control}/gu, escaped);

// trueName also spells out those that have no shape, with which one name could pass for another.
export const trueName = (name) => name.replace(/[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, escaped);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.map((child) => (typeof child === "string" ? inOrder(child) : child)));
  return node;
}

// setText and setChildren leave alone what has not changed, so that a screen reader does not repeat it.
// setText reports whether the text is new.
export function setText(node, text = "") {
  const shown = inOrder(text);
  if (node.textContent === shown) return false;
  node.textContent = shown;
  return true;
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
