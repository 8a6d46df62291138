// What an operator can do to a queue or a schedule.

import { post, within } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, short } from "../lib/format.js";
import { action } from "./dialog.js";

/** @param {Queue} queue */
export function queueAction(queue) {
  const [verb, label, told, text] = queue.paused
    ? ["resume", "Resume", "Resumed", `Its ${plural(queue.queued + queue.due, "waiting step")} may start.`]
    : ["pause", "Pause", "Paused", "It takes new steps and starts none. Running ones finish."];
  /** @returns {import("./dialog.js").Asked} */
  const prepare = () => ({
    title: `${label} the queue ${queue.name}?`,
    content: h("p", text),
    async act(note) {
      /** @type {{changed: boolean}} */
      const { changed } = await post(`v1/queues/${queue.name}/${verb}`, note);
      if (changed) return `${told} ${queue.name}`;
      return `Someone had already ${told.toLowerCase()} ${queue.name}${queue.paused ? ", or RQ is suspended: rq resume" : ""}`;
    },
  });
  return action(label, prepare, { isMain: queue.paused, subject: queue.name });
}

/** @param {Schedule} schedule */
export function unscheduleAction({ name, cron, target }) {
  /** @returns {import("./dialog.js").Asked} */
  const prepare = () => ({
    title: `Remove the schedule ${short(name, 200)}?`,
    content: h("p", `It no longer starts ${target} at `, h("code", cron), ". The runs that it has started go on."),
    isDangerous: true,
    act: (note) => post(within("v1/schedules", name), note, { method: "DELETE" }).then(() => `Removed ${short(name)}`),
  });
  return action("Remove", prepare, { role: "produce", subject: name });
}
