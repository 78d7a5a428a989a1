// Requests to the dashboard's server. Paths are relative, which gives each the link's secret.

/** The server answered, and refused. */
export class Refusal extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {string} path @param {unknown} body @param {AbortSignal} [signal] */
async function send(path, body, signal) {
  const headers = { "content-type": "application/json" };
  const change = body === undefined ? {} : { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...change, signal });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/** @param {string} path @param {unknown} [body] With one, the request is a POST. */
export const ask = async (path, body) => (await send(path, body)).json();

/**
 * Yields each line of JSON as it arrives.
 * @param {string} path @param {unknown} body @param {AbortSignal} [signal]
 */
export async function* follow(path, body, signal) {
  const reader = (await send(path, body, signal)).body
    ?.pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let read; (read = await reader?.read()) && !read.done;) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/** @param {unknown} error */
export const reason = (error) =>
  error instanceof Refusal ? error.message : "the dashboard's server does not answer";

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Asks for one thing again and again, while a panel shows it.
 * @template T
 */
export class Subject {
  /** @type {T | undefined} */
  value;
  error = "";
  #isOpen = true;
  #version = 0;

  /**
   * @param {string} path @param {() => void} onChange
   * @param {(value: T) => boolean} isSettled Whether asking again would bring nothing new.
   */
  constructor(path, onChange, isSettled = () => false) {
    this.isSettled = isSettled;
    this.onChange = onChange;
    void this.#poll(path);
  }

  /** @param {T} value Newer than any answer that is on its way. */
  replace(value) {
    this.#version += 1;
    [this.value, this.error] = [value, ""];
    this.onChange();
  }

  close() {
    this.#isOpen = false;
  }

  /** @param {string} path */
  async #poll(path) {
    for (; this.#isOpen; await pause(1000)) {
      if (document.hidden || (this.value && this.isSettled(this.value))) continue;
      const version = this.#version;
      try {
        const value = await ask(path);
        if (version === this.#version) this.replace(value);
      } catch (error) {
        this.error = reason(error);
        this.onChange();
      }
    }
  }
}
