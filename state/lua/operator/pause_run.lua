#!lua flags=allow-oom
-- Pause a run with its descendants, or resume it. Running steps finish.
local actions = require('lib.core.actions')
local call = require('lib.core.call')
local catch_up = require('lib.runs.catch_up')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local pausing = require('lib.runs.pausing')
local runs = require('lib.runs.runs')

---@param args operator.pause_run
---@return 'ok'|'missing'|'nothing'
return function(args)
  local root = call.bookmark.done
  if not root then
    local run = runs.load_answering(args.run)
    if not run then return 'missing' end
    if redis.call('EXISTS', keys.sent(args.token)) == 0 then
      if run.status or run.stop == 'cancelled' or (run.paused or false) == args.paused then return 'nothing' end
      redis.call('SET', keys.sent(args.token), 1, 'EX', 600)
      actions.log_for(run, args.note, args.paused and 'pause' or 'resume')
      if args.paused then
        meta.note_use('pauses')
        run.paused = true
        runs.save(run)
      else
        pausing.resume(run)
      end
    end
    root = run.root or run.id
  end
  catch_up.finish(root)
  return 'ok'
end
