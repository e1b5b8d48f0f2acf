/* Makes the cards behave like part of the notebook. They work without it, and it holds nothing from a model.
   It is sent on one line, so every statement ends in a semicolon and every comment is a block. */
(() => {
  if (window.nbtoolsCards) return;
  window.nbtoolsCards = true;

  const QUIET_MS = 1500; /* A person who has not typed for this long has paused. */
  const GUARD_MS = 500; /* A card that has just got the focus ignores Shift+Enter for this long. */
  const WAITING = "● Waiting · ";
  const decks = document.getElementsByClassName("nbt-deck");
  const known = new WeakSet();
  const revealed = new WeakSet();
  let lastKey = Date.now();
  let lastGesture = 0;
  let byKeyboard = false; /* whether the last gesture was a key */
  let guardedUntil = 0;
  let focused = null; /* the card that the keys are in, with its deck */
  let unsent = null; /* text that is typed in a field and not yet sent to the kernel */

  const isEditor = (element) => element?.isContentEditable || element?.matches("input, textarea");
  const cellOf = (element) => element.closest(".jp-Cell");
  const viewOf = (element) =>
    element.closest(".jp-WindowedPanel-outer")?.getBoundingClientRect() ?? new DOMRect(0, 0, 0, innerHeight);

  function onKey(event) {
    const deck = event.currentTarget;
    const saves = event.key === "s" && (event.ctrlKey || event.metaKey);
    deck.toggleAttribute("data-lm-suppress-shortcuts", !saves);
    if (saves) return;
    event.stopPropagation();
    if (event.key === "Escape") {
      event.target.blur();
      cellOf(deck)?.focus({ preventScroll: true });
    } else if (event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      if (!event.repeat && !event.isComposing && Date.now() > guardedUntil) confirm(event.target);
    }
  }

  /* In the reason, or in an answer by hand, the key does what that field is for. */
  function confirm(target) {
    let wanted = ".nbt-default";
    if (target.closest(".nbt-reason")) wanted = ".nbt-no";
    if (target.closest(".nbt-answer, .nbt-send")) wanted = ".nbt-send";
    const button = target.closest(".nbt-bar")?.querySelector("button") ?? target.closest(".nbt-open")?.querySelector(wanted);
    if (!button) return;
    if (target.matches("input[type=text], textarea")) target.dispatchEvent(new Event("change", { bubbles: true }));
    setTimeout(() => button.click());
  }

  function adopt(deck) {
    known.add(deck);
    deck.setAttribute("data-lm-suppress-shortcuts", "");
    deck.addEventListener("keydown", onKey, true); /* A text field does not let its keys bubble. */
    deck.addEventListener("focusin", (event) => {
      const card = event.target.closest(".nbt-open");
      focused = card && { card, deck, cell: cellOf(deck), heading: card.firstChild };
    });
    deck.addEventListener("input", ({ target }) => {
      if (target.matches("input[type=text], textarea")) unsent = { field: target, place: placeOf(target) };
      update();
    });
    deck.addEventListener("change", ({ target }) => setTimeout(() => {
      if (target.isConnected && unsent?.field === target) unsent = null;
    }));
    new MutationObserver(update).observe(deck, { subtree: true, attributeFilter: ["class"] });
  }

  /* A field is known by its card's key and its label, since a deck that moves down the cell is drawn anew. */
  function placeOf(field) {
    const key = field.closest(".nbt-card")?.querySelector("[data-card]")?.dataset.card;
    return `${key} ${field.closest(".jupyter-widgets").querySelector("label")?.textContent}`;
  }

  function restoreUnsent() {
    if (!unsent || unsent.field.isConnected) return;
    const fields = document.querySelectorAll(".nbt-open :is(input[type=text], textarea)");
    const field = [...fields].find((each) => placeOf(each) === unsent.place);
    if (!field) return;
    const { value, selectionStart, selectionEnd } = unsent.field;
    unsent.field = field;
    field.value = value;
    field.dispatchEvent(new Event("change", { bubbles: true }));
    if (!isEditor(document.activeElement)) {
      field.focus({ preventScroll: true });
      field.setSelectionRange(selectionStart, selectionEnd);
    }
  }

  /* The keys go on to a card only if it was already on the page. One that comes later never takes them. */
  function passFocusOn() {
    if (!focused || (focused.heading.isConnected && focused.card.matches(".nbt-open"))) return;
    const { card, deck, cell } = focused;
    focused = null;
    const active = document.activeElement;
    if (active !== document.body && !card.contains(active)) return;
    const seen = [...deck.querySelectorAll(".nbt-open")].filter((each) => each.firstChild?.drawnAt < lastGesture);
    const next = seen.find((each) => card.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING) ?? seen[0];
    guardedUntil = Date.now() + GUARD_MS;
    if (byKeyboard && deck.isConnected && next) {
      next.focus({ preventScroll: true });
      bringIntoView(next);
    } else {
      cell?.focus({ preventScroll: true });
      if (cell) setTimeout(followTranscript, 300, cell, lastGesture);
    }
  }

  /* A tall card that goes can leave the view below the rest of its run. */
  function followTranscript(cell, gesture) {
    const view = viewOf(cell);
    const { top, bottom } = cell.getBoundingClientRect();
    if (gesture !== lastGesture || cell.querySelector(".nbt-open") || top >= view.top) return;
    const gap = bottom - (view.top + view.height / 2);
    if (gap < 0) cell.closest(".jp-WindowedPanel-outer")?.scrollBy(0, Math.max(gap, top - view.top));
  }

  /* Where there is room, what led up to the card shows above it. */
  function bringIntoView(card) {
    const view = viewOf(card);
    const { top, bottom, height } = card.getBoundingClientRect();
    if (top < view.top || bottom > view.bottom) card.scrollIntoView({ block: height + 60 > view.height ? "start" : "end" });
  }

  /* JupyterLab scrolls too, after Run All, so this insists for a moment, unless the person does something. */
  function reveal(card) {
    let start = 0;
    let tries = 0;
    const timer = setInterval(() => {
      const active = document.activeElement;
      const typing = isEditor(active) && Date.now() - lastKey < QUIET_MS;
      if (!card.isConnected || !card.matches(".nbt-awaited") || tries > 10 || (start && lastGesture > start)) {
        clearInterval(timer);
      } else if (card.parentNode.contains(active) && isEditor(active)) {
        clearInterval(timer);
      } else if (!typing && !document.hidden && card.checkVisibility?.() !== false) {
        start ||= Date.now();
        tries += 1;
        bringIntoView(card);
      }
    }, 120);
  }

  function updateTitle() {
    const waits = document.hidden && document.querySelector(".nbt-deck:not(.jupyter-widgets-disconnected) .nbt-open");
    const title = (waits ? WAITING : "") + document.title.replace(WAITING, "");
    if (title !== document.title) document.title = title;
  }

  function update() {
    for (const deck of decks) {
      if (!known.has(deck)) adopt(deck);
      for (const card of deck.querySelectorAll(".nbt-open")) {
        const heading = card.firstChild;
        if (!heading) continue;
        card.tabIndex = -1;
        heading.drawnAt ??= Date.now();
        if (!card.matches(".nbt-awaited")) {
          revealed.delete(heading);
        } else if (!revealed.has(heading)) {
          revealed.add(heading);
          reveal(card);
        }
      }
      for (const copy of deck.querySelectorAll(".nbt-copy")) {
        const field = copy.closest(".nbt-hint").previousSibling?.querySelector("textarea");
        copy.toggleAttribute("data-same", field?.value === copy.textContent);
      }
    }
    restoreUnsent();
    passFocusOn();
    updateTitle();
  }

  for (const type of ["keydown", "pointerdown", "wheel"]) {
    const note = (event) => {
      lastGesture = Date.now();
      byKeyboard = type === "keydown";
      if (byKeyboard) lastKey = event.key === "Enter" && event.shiftKey ? 0 : lastGesture;
    };
    document.addEventListener(type, note, { capture: true, passive: true });
  }
  document.addEventListener("visibilitychange", updateTitle);
  new MutationObserver(() => (decks.length || focused || document.hidden) && update())
    .observe(document.body, { childList: true, subtree: true });
  update();
})();
