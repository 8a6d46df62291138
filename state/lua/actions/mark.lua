#!lua flags=allow-oom
-- Note that the log has an entry about a session, or about a run's.
local actions = require('lib.core.actions')
local runs = require('lib.runs.runs')

---@param args actions.mark
return function(args)
  local session = args.session or (runs.load(args.run) or {}).session
  if session then actions.mark(session) end
end
