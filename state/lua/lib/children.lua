-- Child runs. One operation has `total` of them, of which `limit` run at a time. Each that ends starts the
-- next, so the parent's tool is entered again only once, when all have ended.
--include turns
--include memos
local RUN_ID_BYTES, SESSION_BYTES = 24, 32

-- The caller saves the memo.
local function start_children(run, operation, memo)
  local memos = memos_of(run.id, operation)
  while not run.stop and memo.started < memo.loaded and memo.started - memo.ended < memo.limit do
    local field = operation .. '#' .. memo.started
    local item = redis.call('HGET', memos, field)
    redis.call('HDEL', memos, field)
    memo.started = memo.started + 1
    local child = {id = string.sub(item, 1, RUN_ID_BYTES), handler = memo.handler,
      session = string.sub(item, RUN_ID_BYTES + 1, RUN_ID_BYTES + SESSION_BYTES), parent = run.id,
      operation = operation, root = run.root or run.id, depth = (run.depth or 0) + 1, deadline = run.deadline,
      budgeted = run.budgeted, owner = run.owner, tenant = run.tenant}
    redis.call('SADD', key.children .. run.id, child.id)
    accept(child, {input = store(child.session, string.sub(item, RUN_ID_BYTES + SESSION_BYTES + 1)),
      context = store(child.session, redis.call('HGET', memos, operation .. ':context')),
      step_input = memo.step_input})
  end
end

local function child_ended(child, parent)
  redis.call('SREM', key.children .. parent.id, child.id)
  if child.status == 'done' and not parent.status then
    while redis.call('LMOVE', key.undo .. child.id, key.undo .. parent.id, 'LEFT', 'RIGHT') do end
  end
  if child.cause == 'parent' and child.status == 'failed' then
    -- It stopped only because its parent did, so it goes on if the parent is retried.
    if not child.undone then return redis.call('SADD', key.halted .. parent.id, child.id) end
    parent.undone = parent.undone or 0
    save_run(parent)
  end
  local memo = load_memo(parent.id, child.operation)
  if not memo then return end
  memo.ended = memo.ended + 1
  start_children(parent, child.operation, memo)
  save_memo(parent.id, child.operation, memo)
  if memo.ended == memo.total then wake(parent.id, step_of(child.operation), 'inner') end
end
