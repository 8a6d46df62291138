#!lua flags=no-writes
-- What a client that waits for a run must know, and no more.
-- In:  run
-- Out: {} (it goes on) | {handler, marker, result} (it is done) | {''} (`read_runs` must tell)
--include records
local run = load_run(args.run)
if not run or run.joined then return {''} end
if run.status == 'done' then
  local event, data = read_entry(run.session, run.result)
  return event and {run.handler, event, whole(run.session, data)} or {''}
end
if run.status or redis.call('EXISTS', key.attention .. run.id) == 1 then return {''} end
local steps = load_steps(run)
for _, step in ipairs(steps) do
  if step.place == 'parked' or step.place == 'uncertain' or step.place == 'unreadable' then return {''} end
end
return #steps == 0 and {''} or {}
