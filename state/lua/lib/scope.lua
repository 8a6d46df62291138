-- What a confined caller may reach. The argument `scope` has owner (a principal's hash), handlers, or both.
--include records
local function run_in_scope(run)
  local scope = args.scope
  if not scope then return true end
  if scope.owner and run.owner ~= scope.owner then return false end
  return not scope.handlers or scope.handlers[(run.root and load_run(run.root) or run).handler] == true
end

-- An agent sees all that was said in its session, so every agent and task that used it must be in scope.
local function session_in_scope(session)
  local scope, used = args.scope, false
  if not scope then return true end
  if scope.owner and redis.call('HGET', key.about .. session, 'owner') ~= scope.owner then return false end
  for _, field in ipairs(scope.handlers and redis.call('HKEYS', key.about .. session) or {}) do
    local handler = string.match(field, '^used:(.+)$')
    if handler and not scope.handlers[handler] then return false end
    used = used or handler ~= nil
  end
  return used or not scope.handlers
end
