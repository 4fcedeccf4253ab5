// One clock for the videos, the plots and the scrubber of one or two episodes.
"use strict";

const MOST_DRIFT_S = 0.1;
const PAINT_MS = 300;

/** The tick of a trace that is current at a time. An episode that is over stays at its last. */
const tickAt = (trace, seconds) => Math.min(Math.floor(seconds * trace.rate_hz + 1e-6), trace.ticks - 1);

/** One camera of one episode. Its file may hold other episodes too. */
class Footage {
  constructor({ camera, url, start_s, width, height, surprise }, trace) {
    Object.assign(this, { start_s, trace });
    this.length_s = trace.ticks / trace.rate_hz;
    const style = { aspectRatio: `${width} / ${height}` };
    const onerror = () => {
      const words =
        "This video cannot be played. Its dataset may have moved, or this browser may lack its codec.";
      this.overlay?.node.remove();
      this.video.replaceWith(el(".empty.small", { style }, words));
    };
    this.video = el("video", { src: url, preload: "auto", playsinline: true, style, onerror });
    this.video.muted = true;
    this.#watchFrames();
    if (Object.keys(surprise).length) this.#drawSurprise(surprise, width, height);
    this.node = el(
      "figure",
      { style: { maxWidth: `calc(var(--tallest) * ${width / height})` } },
      this.video,
      this.overlay?.node,
      el("figcaption", camera),
    );
  }

  get seconds() {
    return this.video.currentTime - this.start_s;
  }

  /** The map follows the frame on the screen, and not the player's clock, from which a video may drift. */
  #drawSurprise(maps, width, height) {
    const { video, trace } = this;
    const overlay = (this.overlay = new SurpriseOverlay());
    const show = (seconds) => overlay.draw(maps[tickAt(trace, seconds)], width, height);
    const onframe = (_, { mediaTime }) => {
      show(mediaTime - this.start_s + 0.5 / trace.rate_hz); // A frame's own time may be rounded down.
      video.requestVideoFrameCallback(onframe);
    };
    video.requestVideoFrameCallback?.(onframe);
    // A video that is out of sight presents no frames.
    video.addEventListener(video.requestVideoFrameCallback ? "seeked" : "timeupdate", () => show(this.seconds));
  }

  /** A busy browser can paint a video's first frame after the one that was sought. It is then sought again. */
  #watchFrames() {
    const { video } = this;
    let painted_s = null;
    let retries = 3;
    const check = () => {
      if (!video.paused || video.seeking || painted_s === null) return;
      const isWrong = Math.abs(painted_s - video.currentTime) > 1 / this.trace.rate_hz;
      if (isWrong && retries-- > 0) video.currentTime += 0;
    };
    const onframe = (_, { mediaTime }) => {
      painted_s = mediaTime;
      if (video.paused) setTimeout(check, PAINT_MS);
      video.requestVideoFrameCallback(onframe);
    };
    video.requestVideoFrameCallback?.(onframe);
    video.addEventListener("seeked", () => setTimeout(check, PAINT_MS));
  }

  /** Stand at a frame's middle, where no rounding can pick its neighbour. */
  hold(seconds) {
    const target = this.start_s + (tickAt(this.trace, seconds) + 0.5) / this.trace.rate_hz;
    this.video.pause();
    if (Math.abs(this.video.currentTime - target) > 1e-4) this.video.currentTime = target;
  }

  run(seconds, speed) {
    const { video } = this;
    if (tickAt(this.trace, seconds) === this.trace.ticks - 1 || video.ended) return this.hold(this.length_s);
    if (video.playbackRate !== speed) video.playbackRate = speed;
    if (!video.seeking && Math.abs(this.seconds - seconds) > MOST_DRIFT_S)
      video.currentTime = this.start_s + seconds;
    // A pause overtakes a play that has not begun, and `onerror` tells of a file that cannot play.
    if (video.paused)
      video
        .play()
        .catch((error) => ["AbortError", "NotSupportedError"].includes(error.name) || report.fail(error));
  }
}

class Player {
  seconds = 0;
  speed = 1;
  isPlaying = false;
  /** Each is called with the time, whenever that changes. */
  watchers = [];

  constructor(traces, screens, signal) {
    this.screens = screens;
    this.rate_hz = Math.max(...traces.map((trace) => trace.rate_hz));
    this.length_s = Math.max(...traces.map((trace) => trace.ticks / trace.rate_hz));
    this.last = Math.round(this.length_s * this.rate_hz) - 1;
    this.node = this.#controls();
    addEventListener("keydown", (event) => this.#press(event), { signal });
    signal.addEventListener("abort", () => this.#close());
  }

  get tick() {
    return Math.min(Math.floor(this.seconds * this.rate_hz + 1e-6), this.last);
  }

  /** Pause at the tick nearest to a time. */
  seek(seconds) {
    this.isPlaying = false;
    this.seconds = Math.min(Math.max(Math.round(seconds * this.rate_hz), 0), this.last) / this.rate_hz;
    for (const screen of this.screens) screen.hold(this.seconds);
    this.#announce();
  }

  step(ticks) {
    this.seek((this.tick + ticks) / this.rate_hz);
  }

  toggle() {
    if (this.isPlaying) return this.step(0);
    if (this.tick === this.last) this.seek(0);
    this.isPlaying = true;
    cancelAnimationFrame(this.frame);
    this.#advance(performance.now());
  }

  /** The longest video sets the pace, so that the plots cannot run ahead of a slow decoder. */
  #advance(before) {
    if (!this.isPlaying) return;
    const now = performance.now();
    const lead = this.screens.find(({ length_s, video }) => length_s === this.length_s && !video.error);
    this.seconds = Math.max(
      this.seconds,
      lead ? lead.seconds : this.seconds + ((now - before) / 1000) * this.speed,
    );
    if (this.tick === this.last || lead?.video.ended) return this.seek(this.length_s);
    for (const screen of this.screens) screen.run(this.seconds, this.speed);
    this.#announce();
    this.frame = requestAnimationFrame(() => this.#advance(now));
  }

  #announce() {
    for (const watcher of this.watchers) watcher(this.seconds);
  }

  #controls() {
    const play = el("button.primary.play", { title: "Space", onclick: () => this.toggle() });
    const oninput = () => this.seek(scrubber.value / this.rate_hz);
    const scrubber = el("input", {
      type: "range",
      min: 0,
      max: this.last,
      value: 0,
      "aria-label": "Tick",
      oninput,
    });
    const clock = el("output.clock");
    const step = (text, label, ticks) =>
      el("button", { "aria-label": label, title: label, onclick: () => this.step(ticks) }, text);
    const speeds = [0.1, 0.25, 0.5, 1, 2].map((speed) => [speed, `${speed}×`]);
    this.watchers.push(() => {
      const text = this.isPlaying ? "Pause" : "Play";
      if (play.textContent !== text) play.textContent = text;
      scrubber.value = this.tick;
      clock.textContent = `${(this.tick / this.rate_hz).toFixed(2)} s · tick ${this.tick}`;
    });
    const speed = ui.select("Speed", speeds, 1, (value) => (this.speed = +value));
    return el(
      ".transport",
      play,
      step("‹", "Back a tick", -1),
      step("›", "On a tick", 1),
      scrubber,
      clock,
      speed,
    );
  }

  #press(event) {
    const size = event.shiftKey ? 10 : 1;
    const action = {
      " ": () => this.toggle(),
      ArrowLeft: () => this.step(-size),
      ArrowRight: () => this.step(size),
    }[event.key];
    const isTaken = event.target.matches(
      event.key === " " ? "select, button:focus-visible, summary" : "select",
    );
    if (!action || isTaken || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  /** A browser has only so many decoders. */
  #close() {
    this.isPlaying = false;
    for (const { video } of this.screens) {
      video.removeAttribute("src");
      video.load();
    }
  }
}
