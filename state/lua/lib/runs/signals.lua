-- How signals and waits meet. A signal goes to the wait that has listened longest for it, or else to a mailbox.
-- A wait takes the oldest signal that was sent to its run, to an ancestor, or to the top run's session in its turn.
local backlog = require('lib.core.backlog')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local cursors = require('lib.core.cursors')
local journal = require('lib.sessions.journal')
local keys = require('declared.keys')
local listeners = require('lib.runs.listeners')
local mailboxes = require('lib.runs.mailboxes')
local memos = require('lib.steps.memos')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

local signals = {}

local PAGE = 100

-- The owners of the mailboxes that a run's waits take from.
---@param run Run
---@return string[] owners, Run root
local function owners_for(run)
  local lineage = runs.lineage(run)
  local root = lineage[#lineage]
  local owners = { root.turn == 'active' and root.session or nil }
  for _, each in ipairs(lineage) do
    owners[#owners + 1] = each.id
  end
  for _, guest in ipairs(root.guests or {}) do
    owners[#owners + 1] = guest
  end
  return owners, root
end

---@param run Run
local function take_for(run, name)
  local owners, root = owners_for(run)
  local signal, is_unfinished = mailboxes.take(owners, name)
  -- If it is given back, the input that it was sent to may no longer be among the guests.
  for _, guest in ipairs(root.guests or {}) do
    if signal and signal.mailbox == guest then signal.mailbox = root.id end
  end
  return signal, is_unfinished
end

-- A long search takes several sends of the call, so nothing may be written before it.
---@param run Run
function signals.take_oldest(run, name)
  local signal, is_unfinished = take_for(run, name)
  if is_unfinished then call.again() end
  return signal
end

---@param run Run
function signals.listen(run, name, operation_id, is_new) listeners.add(run, name, operation_id, is_new) end

---@param run Run
---@param memo Memo
---@param signal Signal
function signals.receive(run, operation_id, memo, signal)
  local payload = values.store(run.session, signal.payload)
  memo.entry = journal.record(run, { type = 'received', step = operation_id }, payload)
  memo.mailbox, memo.receipt = signal.mailbox, signal.receipt
  memos.save(run.id, operation_id, memo)
end

-- Give a signal to a wait that listens, and wake its tool. A tool that is running may or may not see it.
---@param wait Wait
---@param signal Signal
function signals.deliver(wait, signal)
  local step = steps.load(wait.run.id, memos.step_of(wait.id))
  if step and step.place ~= 'running' then
    if not places.has_unseen(step) then
      step.unseen, step.unseen_since = clock.next_stamp(), step.since
    end
    wait.memo.unseen, wait.memo.name = step.unseen, signal.name
    if step.wait == 'inner' then
      places.enqueue(step)
    else
      steps.save(step)
    end
  end
  signals.receive(wait.run, wait.id, wait.memo, signal)
  budget.spend(8)
end

-- Give a run's listeners the signals that came while they could take none.
---@param run Run
---@param task Task
function signals.offer(run, task)
  backlog.scan(run, task, listeners.pages(run), function(listener)
    local name, ref = listeners.split(listener)
    local wait = listeners.load(ref)
    if not wait then return end
    local signal, is_unfinished = take_for(wait.run, name)
    if signal then signals.deliver(wait, signal) end
    task.again = task.again or is_unfinished or nil
  end)
  -- The search has left an index, so the next pass gets further.
  if task.again then backlog.add(run, { kind = 'offer_signals' }) end
end

-- For a run that was retried, when it starts again and when it gets its turn.
---@param run Run
function signals.resume(run)
  if redis.call('EXISTS', keys.listeners(run.id)) == 0 then return end
  for _, owner in ipairs((owners_for(run))) do
    if redis.call('EXISTS', keys.signals(owner)) == 1 then return signals.offer(run, { kind = 'offer_signals' }) end
  end
end

-- The wait has a signal that its tool never saw. Offer that again, ahead of later ones. The memo is saved, and the wait
-- no longer listens.
---@param run Run
---@param memo Memo
function signals.give_back(run, operation_id, memo, name)
  local entry = assert(journal.range(run.session, memo.entry, memo.entry, 1)[1], 'a received signal is missing')
  local payload, owner = entry.data, memo.mailbox or run.root or run.id
  if values.is_large(payload) then payload = payload .. values.whole(run.session, payload) end
  ---@type Signal
  local signal = { name = name, payload = payload, mailbox = owner, receipt = memo.receipt or mailboxes.receipt() }
  memo.entry, memo.mailbox, memo.receipt, memo.unseen, memo.name = nil, nil, nil, nil, nil
  listeners.forget(run.id, name, operation_id)

  local addressee = runs.peek(redis.call('GET', keys.session(owner)) or owner)
  local wait, is_unfinished
  -- The memo is saved after the search, so that a stale listener of this very wait is passed over.
  if addressee and not (addressee.stop or addressee.status) then
    wait, is_unfinished = listeners.take(addressee, name)
  end
  memos.save(run.id, operation_id, memo)
  if wait then return signals.deliver(wait, signal) end
  mailboxes.put_back(signal)
  if addressee and is_unfinished then backlog.add(addressee, { kind = 'offer_signals' }) end
  -- A run may have ended before a child that it left behind.
  if addressee and addressee.status then
    addressee.unreceived = (addressee.unreceived or 0) + 1
    runs.save(addressee)
    if not runs.may_resume(addressee) then mailboxes.discard(owner, addressee.session) end
  end
end

-- Give back the signals that a stopped step was woken for. The run does not end until that is done.
---@param run Run
---@param task Task
function signals.give_back_unseen(run, task)
  local hash, was_left = keys.inner(run.id .. ':' .. task.step), task.cursor ~= nil
  local function pages(cursor)
    -- The pattern keeps the inputs of a map's children, which may be large, out of the script.
    local pattern, ids = task.step .. '.' .. string.rep('?', 16), {}
    local following, fields = cursors.scan('HSCAN', hash, cursor, 'MATCH', pattern, 'COUNT', PAGE)
    for i = 1, #fields, 2 do
      if string.find(fields[i + 1], task.unseen, 1, true) then ids[#ids + 1] = fields[i] end
    end
    budget.spend(3 + #fields / 10)
    return following, ids
  end
  local finished = backlog.scan(run, task, pages, function(id)
    local memo = memos.load(run.id, id)
    if memo and memo.entry and memo.unseen == task.unseen then signals.give_back(run, id, memo, memo.name) end
  end)
  if finished ~= was_left then return end
  local pending = (run.giving_back or 0) + (finished and -1 or 1)
  run.giving_back = pending > 0 and pending or nil
  runs.save(run)
end

-- Count the signals that were sent to a run that is ending. They wait for a retry if there can be one.
---@param run Run
function signals.close(run)
  local count, is_final = 0, not runs.may_resume(run)
  for _, owner in ipairs({ run.id, unpack(run.guests or {}) }) do
    count = count + mailboxes.count(owner)
    if is_final then mailboxes.discard(owner, run.session) end
  end
  run.unreceived = count > 0 and count or nil
  if is_final then
    redis.call('UNLINK', listeners.keys_of(run.id))
    run.guests = nil
  end
end

return signals
