#!lua flags=allow-oom
-- Requeue those of a few chosen steps of one run that are still parked. Its other steps stay as they are.
local actions = require('lib.core.actions')
local attention = require('lib.steps.attention')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local values = require('lib.sessions.values')

---@param args operator.requeue
---@return 'ok'|'missing'|'nothing'
return function(args)
  local run = runs.load_to_change(args.run)
  if not run then return 'missing' end
  if run.last_token == args.token then return 'ok' end
  for _, chosen in ipairs(args.steps) do
    local step = attention.still_parked(run, chosen)
    if step and run.last_token ~= args.token then
      if not args.is_noted then
        journal.record(run, { type = 'retried' }, values.keep(run.session, args.note.said))
        actions.log_for(run, args.note, 'requeue')
      end
      run.last_token = args.token
      runs.save(run)
    end
    if step then
      steps.forgive(step)
      places.enqueue(step)
    end
  end
  return run.last_token == args.token and 'ok' or 'nothing'
end
