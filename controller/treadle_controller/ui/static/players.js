// Where scenes come from. A player has `pulses`, is at `index` among them, and is playing or not.
// It calls `show` with each scene, and `complain` with each error.

import { get } from "./api.js";

const LIVE_PERIOD_MS = 1000,
  LIVE_SCENES = 300,
  REPLAY_PERIOD_MS = 100;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Keeps the last few minutes, so that one can go back to what has just happened.
export class LivePlayer {
  pulses = [];
  scenes = [];
  index = 0;
  playing = true;
  endpoint = "";

  constructor(digest, show, complain) {
    Object.assign(this, { digest, show, complain });
  }

  async run() {
    for (;;) {
      const rest = sleep(LIVE_PERIOD_MS);
      try {
        if (!document.hidden || !this.scenes.length) {
          this.add(await get(`scenes/now?endpoint=${encodeURIComponent(this.endpoint)}`));
        }
      } catch (error) {
        this.complain(error);
      }
      await rest;
    }
  }

  add({ scene, pulse }) {
    if (scene.topology !== this.digest) return location.reload();
    const isNew = scene.time_ns !== this.scenes.at(-1)?.time_ns;
    const place = this.scenes.length - (isNew ? 0 : 1);
    [this.scenes[place], this.pulses[place]] = [scene, pulse];
    if (this.scenes.length > LIVE_SCENES) {
      // A moment that is being looked at stays, as the first.
      const oldest = this.playing || this.index ? 0 : 1;
      for (const list of [this.scenes, this.pulses]) list.splice(oldest, 1);
      this.index = Math.max(0, this.index - 1);
    }
    this.goTo(this.playing ? this.scenes.length - 1 : this.index);
  }

  goTo(index) {
    this.index = index;
    if (this.scenes[index]) this.show(this.scenes[index]);
  }

  setPlaying(playing) {
    this.playing = playing;
    this.goTo(playing ? this.scenes.length - 1 : this.index);
  }
}

// Opens at the run's deepest queue, which is most often what one came to see.
export class ReplayPlayer {
  playing = false;

  constructor(pulses, show, complain) {
    Object.assign(this, { pulses, show, complain });
    const depths = pulses.map(([, , deepest]) => deepest);
    this.index = depths.indexOf(Math.max(...depths));
  }

  async run() {
    await this.goTo(this.index);
    for (;;) {
      const rest = sleep(REPLAY_PERIOD_MS);
      if (this.playing) {
        this.playing = this.index + 2 < this.pulses.length;
        await this.goTo(Math.min(this.index + 1, this.pulses.length - 1));
      }
      await rest;
    }
  }

  async goTo(index) {
    this.index = index;
    try {
      const { scene } = await get(`scenes/${index}`);
      if (index === this.index) this.show(scene);
    } catch (error) {
      this.playing = false;
      this.complain(error);
    }
  }

  setPlaying(playing) {
    this.playing = playing;
    this.goTo(playing && this.index === this.pulses.length - 1 ? 0 : this.index);
  }
}
