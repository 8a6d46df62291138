-- Child runs. One operation has `total` of them, of which `limit` run at a time. Each that ends starts the next, so
-- the parent's tool is entered again only once, when all have ended.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local keys = require('declared.keys')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local turns = require('lib.runs.turns')
local undo = require('lib.runs.undo')
local values = require('lib.sessions.values')

local children = {}

-- A child that has yet to start is its run's id, its session and its input, in one payload.
local ID_END, SESSION_END, FEW_MEMOS = 24, 56, 50

-- Start at least one, if any may start. The caller saves the memo.
---@param run Run
---@param memo Memo
function children.start(run, operation_id, memo)
  local hash, context = memos.key(run.id, operation_id), nil
  while not run.stop and memos.can_start_child(memo) and not (context and budget.is_spent()) do
    local field = operation_id .. '#' .. memo.started
    local item = budget.spend_on(redis.call('HGET', hash, field))
    redis.call('HDEL', hash, field)
    context = context or redis.call('HGET', hash, operation_id .. ':context')
    local id, session = string.sub(item, 1, ID_END), string.sub(item, ID_END + 1, SESSION_END)
    ---@type Run
    local child = { id = id, session = session, handler = memo.handler, parent = run.id, operation = operation_id }
    child.root, child.depth, child.deadline = run.root or run.id, (run.depth or 0) + 1, run.deadline
    child.budgeted, child.owner, child.tenant, child.priority = run.budgeted, run.owner, run.tenant, run.priority
    memo.started, memo.child = memo.started + 1, memo.total == 1 and id or nil
    redis.call('SADD', keys.children(run.id), id)
    local input = values.store(session, string.sub(item, SESSION_END + 1))
    turns.accept(child, { input = input, context = values.store(session, context), step_input = memo.step_input })
    budget.spend(10)
  end
end

-- Whether a run has descendants that are unfinished. A child that is done *lingers* while it has any, since a tool can
-- return before the children that it left behind have stopped.
function children.any_left(run_id) return redis.call('EXISTS', keys.children(run_id), keys.lingering(run_id)) > 0 end

-- Of the run and its ancestors.
---@param run Run?
---@return Run?
function children.first_unfinished(run)
  if not (run and run.status) then return run end
  return children.first_unfinished(run.parent and runs.peek(run.parent))
end

---@param run Run?
local function stop_lingering(run)
  while run and run.status and run.parent and not children.any_left(run.id) do
    redis.call('SREM', keys.lingering(run.parent), run.id)
    run = runs.peek(run.parent)
  end
end

-- A worker of the first release ends a run without telling the ancestors that linger for it.
function children.check_lingering(run_id)
  local id = redis.call('SRANDMEMBER', keys.lingering(run_id))
  if not id then return end
  children.check_lingering(id)
  if not children.any_left(id) then redis.call('SREM', keys.lingering(run_id), id) end
end

-- Tell the parent of a child that has ended. Returns the ancestor that is stopping and waited only for it, if any.
---@param child Run
---@param parent Run
---@return Run?
function children.report(child, parent)
  local heir = children.first_unfinished(parent)
  if heir and not undo.hand_over(child, heir) then return backlog.add(child, { kind = 'report_to_parent' }) end
  redis.call('SREM', keys.children(parent.id), child.id)
  if child.status == 'done' and children.any_left(child.id) then
    redis.call('SADD', keys.lingering(parent.id), child.id)
  end
  stop_lingering(parent)
  local halted = child.cause == 'parent' and child.status == 'failed'
  if halted and not child.undone then
    -- It stopped only because its parent did, so it goes on if the parent is retried.
    redis.call('SADD', keys.halted(parent.id), child.id)
  else
    if halted then
      parent.undone = parent.undone or 0
      runs.save(parent)
    end
    local memo = memos.load(parent.id, child.operation)
    if memo then
      memo.ended = memo.ended + 1
      children.start(parent, child.operation, memo)
      memos.save(parent.id, child.operation, memo)
      if memo.ended == memo.total then places.wake(parent.id, memos.step_of(child.operation), 'inner') end
    end
  end
  return heir and heir.stop and not children.any_left(heir.id) and heir or nil
end

-- Whether the tool that started the child has returned.
---@param child Run
function children.is_orphan(child)
  return redis.call('HEXISTS', keys.steps(child.parent), memos.step_of(child.operation)) == 0
end

-- Returns nothing if the step leaves no unfinished child. Their `ids` are given if its memos tell them at a glance.
---@param step Step
---@return { ids: string[]? }?
function children.left_by(step)
  local hash, ids = keys.inner(steps.ref(step)), {}
  local fields = redis.call('HLEN', hash) <= FEW_MEMOS and redis.call('HKEYS', hash)
  if not fields then return {} end
  for _, field in ipairs(fields) do
    local memo = not string.find(field, '[#:]') and memos.load(step.run, field)
    if memo and memo.total and memo.ended < memo.started then
      if not memo.child then return {} end
      ids[#ids + 1] = memo.child
    end
  end
  return ids[1] and { ids = ids }
end

-- If an ancestor has stopped, or the tool that started one has returned, the runs below it down to this one, and why
-- they must stop.
---@param run Run
---@return Run[]? below, Why? why
function children.stopped_above(run)
  local below = { run }
  while below[1].parent do
    local parent = runs.peek(below[1].parent)
    if not parent then return end
    if parent.stop then return below, children.inherited(parent) end
    if children.is_orphan(below[1]) then return below, { status = 'cancelled', cause = 'parent' } end
    table.insert(below, 1, parent)
  end
end

---@param parent Run
---@return Why
function children.inherited(parent)
  return { status = parent.stop, compensate = parent.compensate, interrupt = parent.interrupt, cause = 'parent' }
end

return children
