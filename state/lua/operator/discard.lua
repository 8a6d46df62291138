#!lua flags=allow-oom
-- Give up a parked run. It fails once its other steps have settled, and its session goes on. If what is parked
-- is the undoing of an effect, only that is given up.
local actions = require('lib.core.actions')
local attention = require('lib.steps.attention')
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local effects = require('lib.steps.effects')
local journal = require('lib.sessions.journal')
local places = require('lib.steps.places')
local runs = require('lib.runs.runs')
local steps = require('lib.steps.steps')
local stopping = require('lib.runs.stopping')
local values = require('lib.sessions.values')

---@param args operator.discard
---@return 'ok'|'missing'|'nothing'
return function(args)
  local root = call.bookmark.done
  if not root then
    local run = runs.load_to_change(args.run)
    if not run then return 'missing' end
    if run.last_token ~= args.token then
      local parked = attention.still_parked(run, args.step)
      if not parked then return 'nothing' end

      pcall(journal.record, run, { type = 'discarded' }, values.keep(run.session, args.note.said))
      run.last_token = args.token
      runs.save(run)
      actions.log_for(run, args.note, 'discard')
      if parked.undoes then
        places.leave(parked)
        steps.delete(parked)
        effects.release(parked)
      end
      stopping.stop(run, { status = 'failed', reason = values.keep(run.session, args.reason), compensate = true })
    end
    root = run.root or run.id
  end
  catch_up.finish(root)
  return 'ok'
end
