// The page: it holds the scene, the selection and the view, and draws again when one changes.

import { get } from "./api.js";
import { detailOf, tipOf } from "./detail.js";
import { byId, html, patch } from "./dom.js";
import { Fabric } from "./fabric.js";
import * as format from "./format.js";
import { graphLayout, suitsGraph } from "./graph.js";
import { gridLayout } from "./grid.js";
import { factsOf, findingList, flowList, jobList } from "./lists.js";
import { FabricMap } from "./map.js";
import { LivePlayer, ReplayPlayer } from "./players.js";
import { chosenBy, focusOf, isChosen } from "./selection.js";
import { drawTimeline } from "./timeline.js";

const MOST_ZOOM = 16,
  RETRY_MS = 2000;

function complain(error) {
  patch(
    byId("problem"),
    error.message.replace(/^./, (first) => first.toUpperCase()),
  );
  byId("problem").hidden = false;
  byId("page").classList.add("stale");
}

class Page {
  scene = null;
  selection = null;
  pointer = null;
  zoom = 1;

  constructor(source) {
    this.fabric = new Fabric(source.topology);
    this.isLive = !source.pulses;
    this.isGrid = !suitsGraph(this.fabric);
    const show = (scene) => this.show(scene);
    this.player = this.isLive
      ? new LivePlayer(this.fabric.digest, show, complain)
      : new ReplayPlayer(source.pulses, show, complain);
    document.title = `${source.title} · Treadle`;
    patch(byId("title"), source.title);
    byId("mode").title = source.ending ?? "";
    byId("page").hidden = false;
    this.listen();
    this.layOut();
  }

  listen() {
    const { player } = this;
    const actions = {
      graph: () => this.layOut({ isGrid: false }),
      grid: () => this.layOut({ isGrid: true }),
      "zoom-in": () => this.layOut({ zoom: this.zoom * 2 }),
      "zoom-out": () => this.layOut({ zoom: this.zoom / 2 }),
      play: () => player.setPlaying(!player.playing),
      clear: () => this.select(null),
      map: () => this.select(null),
    };
    addEventListener("click", ({ target }) => {
      const chosen = chosenBy(target),
        { tree } = target.dataset;
      if (tree !== undefined) {
        this.select({ ...this.selection, tree: tree ? Number(tree) : undefined });
      } else if (chosen) {
        this.select(isChosen(this.selection, chosen.kind, chosen.key) ? null : chosen);
      } else {
        actions[target.id]?.();
      }
    });
    addEventListener("keydown", ({ key }) => key === "Escape" && this.select(null));
    byId("scrub").addEventListener("input", ({ target }) => {
      player.playing = false;
      player.goTo(target.valueAsNumber);
    });
    byId("search").addEventListener("input", ({ target }) => this.find(target.value.trim()));
    for (const type of ["pointermove", "pointerleave"]) {
      byId("map").addEventListener(type, (event) => {
        this.pointer = type === "pointermove" ? event : null;
        this.drawTip();
      });
    }
    new ResizeObserver(() => this.layOut()).observe(byId("viewport"), { box: "border-box" });
  }

  // Zooming keeps the middle of the view where it is.
  layOut(changes = {}) {
    Object.assign(this, changes);
    const view = byId("viewport"),
      [width, height] = [view.offsetWidth - 1, view.offsetHeight - 1];
    const x = (view.scrollLeft + width / 2) / view.scrollWidth;
    const y = (view.scrollTop + height / 2) / view.scrollHeight;
    const layout = this.isGrid
      ? gridLayout(this.fabric, width * this.zoom, height * this.zoom)
      : graphLayout(this.fabric, width * this.zoom, height);
    this.map = new FabricMap(byId("map"), this.fabric, layout);
    view.scrollTo(x * view.scrollWidth - width / 2, y * view.scrollHeight - height / 2);
    byId("graph").ariaPressed = !this.isGrid;
    byId("grid").ariaPressed = this.isGrid;
    byId("zoom-out").disabled = this.zoom === 1;
    byId("zoom-in").disabled = this.zoom === MOST_ZOOM;
    patch(
      byId("reading"),
      this.isGrid ? "A cell is a link: up on the left, down on the right" : "",
    );
    this.draw();
  }

  show(scene) {
    const names = (each) => each?.jobs.map((job) => job.name).join("\n");
    if (names(scene) !== names(this.scene)) {
      const all = [...scene.jobs.map((job) => job.name), ...this.fabric.rows.flat()];
      patch(
        byId("names"),
        all.map((value) => html("option", { value })),
      );
    }
    this.scene = scene;
    byId("problem").hidden = true;
    byId("page").classList.remove("stale");
    this.draw();
  }

  find(name) {
    if (this.fabric.sent.has(name)) {
      this.select({ kind: "node", key: name });
      this.map.marks
        .querySelector("rect.outline")
        ?.scrollIntoView({ block: "nearest", inline: "center" });
    } else if (this.scene?.jobs.some((job) => job.name === name)) {
      this.select({ kind: "job", key: name });
    }
  }

  select(selection) {
    this.selection = selection;
    if (selection?.kind === "node") this.player.endpoint = selection.key;
    this.draw();
  }

  draw() {
    const { fabric, scene, selection } = this;
    if (!scene) return;
    const focus = focusOf(fabric, scene, selection);
    const sizes = { endpoints: fabric.endpoints.size, switches: fabric.tiers.size };
    const facts = {
      ...Object.fromEntries(Object.entries(sizes).map(([name, n]) => [name, format.number(n)])),
      "to hosts": format.rate(this.player.pulses[this.player.index][1]),
      ...scene.facts,
    };
    this.map.paint(scene, focus);
    patch(byId("facts"), factsOf(facts));
    patch(byId("findings"), findingList(scene, selection));
    patch(byId("flows"), flowList(scene, selection, focus));
    patch(byId("jobs"), jobList(scene, selection));
    patch(byId("detail"), detailOf(fabric, scene, selection, focus));
    drawTimeline(this.player, scene, this.isLive);
    this.drawTip();
  }

  drawTip() {
    const tip = byId("tip"),
      chosen = this.pointer && this.scene && chosenBy(this.pointer.target);
    const content = chosen && tipOf(this.fabric, this.scene, chosen);
    tip.hidden = !content;
    if (content) {
      patch(tip, content);
      tip.style.left = `${Math.min(this.pointer.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
      tip.style.top = `${this.pointer.clientY + 16}px`;
    }
  }
}

async function start() {
  let source;
  try {
    source = await get("source");
  } catch (error) {
    complain(error);
    return setTimeout(start, RETRY_MS);
  }
  new Page(source).player.run();
}

start();
