#!lua flags=allow-oom
-- Finish a step: write its marker, release its lease, start its successors, and claim one of them.
-- In:  the attempt (see lib/attempt), result, hash, ok; optional excerpt, edits (see lib/documents), files (see
--      lib/volumes), spawn (steps to start now), next (the step to start after those), holder, chain (its queues, if
--      it wants a successor), and folded (the last entry of the session that it has read)
-- Out: {'ok' | 'repeat' | 'late', leases}
--include attempt
--include leases
--include pages
--include volumes
local TAIL = 50
local step, run, verdict = own_step('result', args.result)
if not step then return {verdict, verdict == 'repeat' and args.holder and leases_taken(args.holder) or {}} end

-- An attempt that was given up for dead may have edited a document, or files, that have changed since.
for _, edit in ipairs(args.edits or {}) do
  local writer = writer_of(run.session, edit.document)
  if revision_of(run.session, edit.document) ~= edit.revision or (writer and writer ~= step_ref(step)) then
    return {note_late(run, args.result), {}}
  end
end
for _, edit in ipairs(args.files or {}) do
  local writer = writer_of(run.session, edit.volume)
  if is_stale(run.session, edit) or (writer and writer ~= step_ref(step)) then return {note_late(run, args.result), {}} end
end

-- A tool may end without having come back to a nested step that was cut. If that may have taken effect, the tool
-- waits for a person's word on it, and is then entered again.
local function nested_in_doubt()
  cut_nested(step, run, 'parent')
  local doubted = false
  for _, nested in ipairs(nested_steps(step, run)) do
    if nested.mode == 'reconcile' then hold(nested, run) end
    if nested.place == 'uncertain' then
      doubted = true
    else
      leave(nested)
      delete_step(nested)
    end
  end
  return doubted
end

if step.inner and nested_in_doubt() then
  note_wait(step, run)
  step.resumed, step.cut = true, true
  delay(step, nil, 'inner')
  wind_down(run)
  return {'ok', {}}
end

local function outranked(queue)
  for _, served in ipairs(args.chain) do
    if served == queue then return false end
    if redis.call('LLEN', key.queue .. rq_queue(served)) > 0 then return true end
  end
  return true
end

local leases = {}
-- An attempt that was given up for dead has no lease left to pass on.
if args.chain and step.place == 'running' and step.holder == args.holder then
  ready = function(successor, its_run)
    if #leases > 0 or successor.lane or successor.parent or outranked(successor.queue)
      or past_limits(its_run, successor) then return enqueue(successor) end
    local policy = admit(successor, its_run, args.holder)
    if policy then leases[1] = start(successor, its_run, args.holder, policy) end
  end
end
for _, edit in ipairs(args.edits or {}) do write_document(run, step.id, edit) end
write_files(run, step.id)
complete_as_told(step, run)
-- A model request needs the journal's tail, and would otherwise spend a round trip on it.
if args.folded and leases[1] and #leases[1][5] > 0 then
  local more, entries = journal_page(run.session, args.folded, false, TAIL)
  if more == 0 then leases[1][5][3] = entries end
end
return {'ok', leases}
