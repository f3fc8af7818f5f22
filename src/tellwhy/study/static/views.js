// Keeps all panels looking at the same spot. The user's text only ever becomes text nodes.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// One zoom and one centre for every panel. Text and tables grow their type, and scroll together.
export class Lens {
  constructor(panels, onZoom) {
    Object.assign(this, { panels, onZoom, size: null, zoom: 1, centre: [0.5, 0.5] });
    const on = (type, handle) => panels.addEventListener(type, (event) => {
      const svg = event.target.closest("svg");
      if (svg && this.size) handle(event, svg);
    }, { passive: false });
    const spot = (event, svg) => {
      const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
      return [point.x / this.size[0], point.y / this.size[1]];
    };
    let grip = null;
    on("pointerdown", (event, svg) => {
      grip = event.isPrimary ? spot(event, svg) : null;
      svg.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event, svg) => {
      if (grip && svg.hasPointerCapture(event.pointerId)) this.pan(spot(event, svg).map((at, axis) => grip[axis] - at));
    });
    on("dblclick", (event, svg) => this.zoomTo(this.zoom < 4 ? this.zoom * 2 : 1, spot(event, svg)));
    on("wheel", (event, svg) => {
      if (!event.ctrlKey) return; // A pinch on a touchpad arrives with ctrlKey set. A plain wheel scrolls the page.
      event.preventDefault();
      this.zoomTo(this.zoom * Math.exp(Math.max(-25, Math.min(25, -event.deltaY)) / 100), spot(event, svg));
    });
    const echoes = new WeakSet();
    new ResizeObserver(() => requestAnimationFrame(() => this.arrange())).observe(panels);
    panels.addEventListener("scroll", ({ target }) => {
      this.showMore();
      if (echoes.delete(target)) return;
      for (const view of panels.querySelectorAll(".view")) {
        const [top, left] = [view.scrollTop, view.scrollLeft];
        view.scrollTo(target.scrollLeft, target.scrollTop);
        if (view.scrollTop !== top || view.scrollLeft !== left) echoes.add(view);
      }
    }, true);
  }

  // As few rows as fit, of equal length: no candidate should be left alone at the foot of the page.
  arrange() {
    const least = this.panels.querySelector(".trace") ? 600 : 210, count = this.panels.children.length;
    const rows = Math.ceil(count / Math.max(1, Math.floor(this.panels.clientWidth / least)));
    this.panels.style.setProperty("--columns", Math.ceil(count / rows));
    this.panels.style.setProperty("--rows", least > 210 || this.panels.matches(".large *") ? 1 : rows);
    this.showMore();
  }

  // Tablets hide their scroll bars, and evidence below the fold must not go unseen.
  showMore() {
    for (const view of this.panels.querySelectorAll(".view")) {
      view.parentElement.classList.toggle("more", view.scrollHeight - view.scrollTop - view.clientHeight > 8);
    }
  }

  // A new case. An image starts whole; a size of type is kept.
  look(size) {
    this.size = size;
    if (size) this.panels.style.setProperty("--aspect", size[0] / size[1]);
    this.zoomTo(size ? 1 : this.zoom);
  }

  step(direction) {
    this.zoomTo(this.zoom * (this.size ? 1.5 : 1.15) ** direction);
  }

  zoomTo(wanted, fixed = this.centre) {
    const zoom = Math.max(this.size ? 1 : 0.75, Math.min(this.size ? 16 : 2.5, wanted));
    this.centre = this.centre.map((at, axis) => fixed[axis] + ((at - fixed[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.panels.style.setProperty("--zoom", zoom);
    this.panels.classList.toggle("zoomed", zoom > 1);
    this.pan([0, 0]);
    this.arrange();
    this.onZoom(zoom);
  }

  pan(by) {
    if (!this.size) return;
    const half = 0.5 / this.zoom;
    this.centre = this.centre.map((at, axis) => Math.max(half, Math.min(1 - half, at + by[axis])));
    const box = [...this.centre.map((at, axis) => (at - half) * this.size[axis]), ...this.size.map((side) => side / this.zoom)];
    for (const svg of this.panels.querySelectorAll("svg")) svg.setAttribute("viewBox", box.join(" "));
  }
}
