// Photos that a customer attaches. Each is redrawn small, which also drops its location data.

import { h, iconButton, sync } from "../shared/dom.js";
import { canvasOf } from "../shared/transcript.js";

const MOST_IMAGES = 4;
// In base64. That many fit in the 1 MiB that a server takes unless it is told otherwise.
const MOST_CHARACTERS = 240_000;
const LONGEST_SIDE_PX = 1568;

export class Attachments {
  /** `refuse(name, values)` is given the name of a text that says why a file was not taken. */
  constructor(t, refuse) {
    Object.assign(this, { t, refuse, images: [], loading: Promise.resolve() });
    const picked = () => {
      this.add(picker.files);
      picker.value = "";
    };
    const picker = h("input", {
      type: "file",
      accept: "image/*",
      multiple: true,
      hidden: true,
      onchange: picked,
    });
    this.controls = [picker, iconButton("image", t("attach"), () => picker.click())];
    this.element = h("div", { class: "attachments", hidden: true });
  }

  add(files) {
    for (const file of files) {
      this.loading = this.loading.then(async () => {
        if (this.images.length >= MOST_IMAGES)
          return this.refuse("tooManyImages", { count: MOST_IMAGES });
        try {
          const image = await shrink(file);
          this.show([...this.images, image]);
        } catch {
          this.refuse("notAnImage", { name: file.name });
        }
      });
    }
  }

  show(images) {
    this.images = images;
    this.element.hidden = !images.length;
    const thumbnail = (index) => {
      const remove = () => this.show(this.images.filter((_, other) => other !== index));
      return h(
        "div",
        {},
        canvasOf(blobOf(images[index])),
        iconButton("close", this.t("removeImage"), remove),
      );
    };
    sync(
      this.element,
      images.map((image, index) => [index, image.data, () => thumbnail(index)]),
    );
  }
}

export function blobOf({ data, media_type }) {
  return new Blob([Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))], {
    type: media_type,
  });
}

async function shrink(file) {
  const bitmap = await createImageBitmap(file);
  for (
    let scale = Math.min(1, LONGEST_SIDE_PX / Math.max(bitmap.width, bitmap.height));
    ;
    scale *= 0.8
  ) {
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const context = h("canvas", { width, height }).getContext("2d");
    // JPEG has no transparency, and would show it as black.
    context.fillStyle = "#fff";
    context.fillRect(0, 0, width, height);
    context.drawImage(bitmap, 0, 0, width, height);
    const data = context.canvas.toDataURL("image/jpeg", 0.8).split(",")[1];
    if (data.length <= MOST_CHARACTERS) return { type: "image", media_type: "image/jpeg", data };
  }
}
