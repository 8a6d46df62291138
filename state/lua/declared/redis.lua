---@meta
-- What Redis gives a script.
-- luacheck: ignore

---@type string[]
ARGV = {}

---@type { call: (fun(command: string, ...): any), pcall: (fun(command: string, ...): any), sha1hex: (fun(text: string): string) }
redis = {}

---@type { encode: (fun(value: any): string), decode: (fun(json: string): any) }
cjson = {}

-- An event of the journal. docs/reference/format.md lists them, and state/model/events.py declares their fields.
---@alias Event table<string, any>
