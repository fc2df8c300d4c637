// The WebSocket to the bench. It reconnects by itself, and fires `open` and `close`.

import { toast } from "./dom.js";

const RETRY_MS = 1000;
// The page asks twice a second, so this much silence means a dead link that has not closed.
const SILENCE_MS = 8000;

class Link extends EventTarget {
  isOpen = false;
  #socket;
  #listeners = new Map();
  #lastId = 0;
  #watchdog;

  connect() {
    this.#socket = new WebSocket(new URL("api/v1/socket", location.href.replace(/^http/, "ws")));
    this.#socket.onclose = () => this.#lose();
    this.#socket.onmessage = ({ data }) => {
      clearTimeout(this.#watchdog);
      this.#watchdog = setTimeout(() => this.#lose(), SILENCE_MS);
      const message = JSON.parse(data);
      if (message.hello) {
        Object.assign(this, { isOpen: true, isReadOnly: message.read_only });
        return this.dispatchEvent(new Event("open"));
      }
      const listener = this.#listeners.get(message.id);
      if (!("text" in message)) this.#listeners.delete(message.id);
      listener?.(message);
    };
  }

  #lose() {
    clearTimeout(this.#watchdog);
    this.#socket.onclose = this.#socket.onmessage = null;
    this.#socket.close();
    this.isOpen = false;
    for (const listener of this.#listeners.values()) listener({ error: "the link to the bench is down" });
    this.#listeners.clear();
    this.dispatchEvent(new Event("close"));
    setTimeout(() => this.#retry(), RETRY_MS);
  }

  // A WebSocket does not say why it was refused. If the token has changed, loading the page asks for the new one.
  async #retry() {
    const response = await fetch(".", { method: "HEAD", signal: AbortSignal.timeout(SILENCE_MS) }).catch(() => null);
    if (response?.status === 401) location.reload();
    else this.connect();
  }

  // Passes on each message of a command, and returns the function that ends it.
  start(command, listener) {
    const id = ++this.#lastId;
    if (!this.isOpen) {
      listener({ error: "the link to the bench is down" });
      return () => {};
    }
    this.#listeners.set(id, listener);
    this.#socket.send(JSON.stringify({ id, command }));
    return () => this.#listeners.delete(id) && this.#socket.send(JSON.stringify({ id }));
  }

  // Resolves to a command's first message, which has either `data` or `error`.
  request(command) {
    return new Promise((resolve) => this.start(command, resolve));
  }

  // Runs a command for the user, shows its result in a toast, and fires `executed`.
  async execute(command) {
    const { text, error } = await this.request(command);
    toast(error ?? text, error ? "bad" : text.includes("\n") ? "warn" : "virtual");
    this.dispatchEvent(new CustomEvent("executed", { detail: { command, text, error } }));
  }
}

export const link = new Link();
