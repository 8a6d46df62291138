#!lua flags=no-writes
-- Whether a run, or a session, exists for a caller.
local runs = require('lib.runs.runs')
local sessions = require('lib.sessions.sessions')

---@param args queries.scope
---@return boolean
return function(args)
  if args.session then return sessions.in_scope(args.session, args.scope) end
  local run = runs.load(args.run)
  return run ~= nil and runs.in_scope(run, args.scope)
end
