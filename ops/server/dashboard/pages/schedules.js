// The schedules that apps declare, and those that clients made.

import { unscheduleAction } from "../actions/fleet.js";
import { get, Refused, within } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { filtersOf } from "../lib/filters.js";
import { ago, now, short } from "../lib/format.js";
import { viewer } from "../lib/viewer.js";
import { badge, card, filterLink, heading, pager, runLink, sessionLink, table } from "../lib/widgets.js";

const LATE_MILLISECONDS = 30_000;
const DECLARED_SHOWN = 50;

/** @template T @typedef {import("../lib/widgets.js").Column<T>} Column */

/** @type {Column<Declared>[]} */
const [NAME, TARGET, NEXT, LAST] = [
  ["Name", (schedule) => h("strong", short(schedule.name, 200))],
  ["Starts", (schedule) => filterLink("agent", schedule.target)],
  [
    "Next",
    ({ next_tick }) => [
      ago(next_tick),
      now() - Date.parse(next_tick) > LATE_MILLISECONDS && [" ", badge("bad", "late")],
    ],
  ],
  ["Last run", ({ last_run_id }) => last_run_id && runLink(last_run_id)],
];

/** @param {Values} values @returns {Promise<Page<Schedule>>} */
async function read({ name, principal, session, cursor }) {
  if (!name) return get("v1/schedules", { principal, session, cursor });
  try {
    return { items: [await get(within("v1/schedules", name))], cursor: null };
  } catch (error) {
    if (error instanceof Refused && error.status === 404) return { items: [], cursor: null };
    throw error;
  }
}

/** @param {Values} values @returns {View} */
export function schedulesPage(values) {
  /** @type {Page<Schedule> | undefined} */
  let made;
  /** @type {Declared[]} */
  let declared = [];
  /** @type {Column<Schedule>[]} */
  const columns = [
    NAME,
    ["When", (schedule) => [h("code", schedule.cron), h("div.hint", schedule.timezone)]],
    TARGET,
    ["Input", (schedule) => h("code", short(schedule.input, 60))],
    [
      "For",
      ({ principal, session }) => [
        h("div", filterLink("principal", principal)),
        session && h("div", sessionLink(session)),
      ],
    ],
    NEXT,
    LAST,
  ];
  if (viewer.may("produce")) columns.push(["#Action", unscheduleAction]);
  const { form, text } = filtersOf("schedules", values);
  /** @param {Declared} schedule */
  const key = (schedule) => schedule.name;
  return {
    async load() {
      [made, declared] = await Promise.all([read(values), viewer.confined ? [] : get("dashboard/schedules")]);
    },
    view() {
      const isOfClients = values.principal || values.session || values.cursor;
      const own = declared.filter(({ name }) => !isOfClients && name === (values.name ?? name));
      const none = made?.cursor ? "None so far matches. Later ones may." : "None matches.";
      return [
        heading("Schedules"),
        form(text("name", "Schedule name"), text("principal", "Principal"), text("session", "Session")),
        own.length > 0 &&
          card(
            "In the code",
            table(
              { name: "Declared schedules", columns: [NAME, TARGET, NEXT, LAST], key },
              own.slice(0, DECLARED_SHOWN),
            ),
            own.length > DECLARED_SHOWN &&
              h("p.hint", `Only the first ${DECLARED_SHOWN} are shown. Find another by its name.`),
          ),
        card(
          "Made by clients",
          table({ name: "Schedules", columns, key }, made?.items, none),
          pager("schedules", values, made?.cursor, "More"),
        ),
      ];
    },
  };
}
