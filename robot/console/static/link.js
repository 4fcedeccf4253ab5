// The page's tie to the server: commands go by HTTP, and the state comes over a socket.
"use strict";

const { el } = ui;

const link = {
  state: null,
  ticks: [],
  /** Why there is no connection, or "". */
  trouble: "Connecting…",
  socket: null,
  /** When the loop gave `state`, by `performance.now()`. */
  statedAt: 0,
  /** Why the last command was refused, or "". */
  refusal: "",
  client: crypto.randomUUID(),
  /** The newest JPEG of each camera, in base 64, and how many sets have come. */
  pictures: {},
  picturesSeen: 0,
  /** What the colours of each depth picture stand for. */
  scales: {},
  /** The monitor's map of each of those pictures that has one. */
  surprise: {},
  /** Called whenever any of these has changed. */
  announce: () => {},
  wantsPictures: () => false,

  /** The token leaves the address, so that it is not in screenshots or bookmarks. */
  takeToken() {
    const given = new URLSearchParams(location.hash.slice(1)).get("token");
    if (given) {
      sessionStorage.setItem("token", given);
      history.replaceState(null, "", "#debug");
    }
    return given;
  },

  async request(path, body) {
    const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}`, "X-Client": link.client };
    const response = await fetch(
      `/api/${path}`,
      body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers },
    );
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.error);
    return answer;
  },

  /** Resolves to whether the command was accepted. */
  async send(name, fields = {}) {
    try {
      link.state = await link.request(name, fields);
      link.refusal = "";
    } catch (error) {
      link.refusal = error instanceof TypeError ? `"${name}" did not reach the console.` : error.message;
    }
    link.announce();
    return !link.refusal;
  },

  /** Videos or unanswered commands can hold all six of a browser's connections. The socket is not among those. */
  stop() {
    if (link.socket?.readyState === WebSocket.OPEN) link.socket.send("stop");
    return link.send("stop");
  },

  /** For how many whole seconds the loop has been silent, or 0 if that is too short to matter. */
  silence() {
    const seconds = Math.floor((performance.now() - link.statedAt) / 1000);
    return !link.trouble && seconds >= 2 ? seconds : 0;
  },

  connect() {
    const token = sessionStorage.getItem("token");
    const lose = (trouble) => ((link.trouble = trouble), link.announce());
    if (!token) return lose("Open the link that the console printed. It holds the token.");
    const query = new URLSearchParams({ token, client: link.client });
    const socket = (link.socket = new WebSocket(`ws://${location.host}/api/live?${query}`));
    // Each request is also the heartbeat. It follows the last answer and no timer, which a hidden tab would slow.
    const ask = () => socket.send(!document.hidden && link.wantsPictures() ? "pictures" : "state");
    socket.onopen = ask;
    socket.onclose = () =>
      lose(
        "No connection, so any motion started here has stopped. Reload, or open the link of a console that is running.",
      );
    socket.onmessage = ({ data }) => {
      const { state, age_s: age, ticks, pictures, scales, surprise } = JSON.parse(data);
      if (state) Object.assign(link, { state, trouble: "", statedAt: performance.now() - 1000 * age });
      if (ticks.length) link.ticks = [...link.ticks, ...ticks].slice(-300);
      if (pictures) Object.assign(link, { pictures, scales, surprise, picturesSeen: link.picturesSeen + 1 });
      link.announce();
      ask();
    };
  },
};
