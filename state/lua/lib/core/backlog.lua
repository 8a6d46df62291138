-- Work that did not fit in its script's budget. Each tree of runs has a hash of such tasks, which any caller can go
-- on with: see lib/runs/catch_up. `meta.backlog` says whether any tree has one, so that the usual case costs nothing.
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local scans = require('lib.core.scans')

local backlog = {}

-- Whether this script has left work to others.
backlog.grew = false

---@param run Run
local function name_of(run, kind, step_id) return run.id .. ' ' .. kind .. ' ' .. (step_id or '') end

---@param run { id: string, root: string? }
---@param task Task
function backlog.add(run, task)
  local root = run.root or run.id
  task.run = run.id
  redis.call('HSET', keys.tasks(root), name_of(run, task.kind, task.step), cjson.encode(task))
  redis.call('ZADD', keys.backlog(), 'NX', clock.now_text, root)
  if not meta.backlog then redis.call('HSET', keys.meta(), 'backlog', 1) end
  meta.backlog, backlog.grew = true, true
end

-- Whether the run has a task of this kind or, with no kind, whether its tree has any.
---@param run Run
function backlog.has(run, kind, step_id)
  if not meta.backlog then return false end
  local tasks = keys.tasks(run.root or run.id)
  if not kind then return redis.call('EXISTS', tasks) == 1 end
  return redis.call('HEXISTS', tasks, name_of(run, kind, step_id)) == 1
end

-- As scans.visit, leaving the task in the backlog if the budget runs out.
---@param run Run
---@param task Task
---@return boolean finished, any found
function backlog.scan(run, task, pages, visit)
  local finished, found = scans.visit(task, pages, visit)
  if not finished then backlog.add(run, task) end
  return finished, found
end

return backlog
