-- `replay views` prints the comment above each view. In it, an indented line gives the meaning of some columns.
-- {shown} is the condition on rows: which steps are to be seen.

-- These columns have one meaning in every view that does not give another.
--   position: The place in the ledger of the event that the row comes from.
--   attempt: It starts at 1, and is one more after each rewind.
--   set_aside: Whether a rewind set the row aside.
--   step: The step that the row belongs to.
--   skill: The skill's id.
--   level: The skill's level, which is task or step.
--   verdict: One of helps, harms, negligible and undecided.
--   interval: The two ends of the effect. SQL needs quotes for this name, as in "interval"[1].
--   effect: The estimate of what injecting the skill adds to the score.
--   span: The first_step, last_step, episodes and policy that the verdict is about.
--   evidence: How many rows the skill has in `comparisons`.
--   recent_comparisons: The same number, discounted for age.
--   exposure: How many episodes selected the skill.
--   utility, utility_se: The discounted mean difference in its comparisons, and its standard error.
--   mastery, mastery_se: The score when it is withheld, and its standard error.
--   episode, group_id: An id, which is unique only within a step.
--   family: The task's family.
--   task_id: The task's id.
--   success: Whether the episode succeeded. It is NULL where a score stands alone.
--   score: The episode's score from 0 to 1, or its success where none was given.
--   turns: How many turns the episode took.
--   policy: The version of the policy, if it was stated.
--   started: The step in which an ungrouped episode began.
--   trace_id: The id that the episode was begun with, to join it with your own tracing.

-- One row per event, as `replay events` lists them.
--   kind: Such as assigned, finished, proposed or exited.
--   data: Its fields, as in data ->> 'skill'. `replay schema` describes them.
CREATE VIEW events AS
SELECT * REPLACE (data::JSON AS data) FROM cache.events WHERE {shown}
UNION ALL
SELECT position, step, 'assigned', to_json(struct_pack(
    episode, skill, injected, probability, draw, turn, similarity, score, weight, "offset"
)), attempt, set_aside
FROM cache.assignments WHERE {shown}
ORDER BY position;

-- One row per closed step, from 1.
--   episodes, successes, assignments: How many this step had.
--   success_rate: The share of successes among its episodes that state a success or a failure.
--   mean_score: The mean over all its episodes.
--   uncounted: How many of its assignments were of skills that were not in the library.
--   admitted, rejected, removed, retired, evicted, revised: How many at its closing. Imports are not counted.
--   task_pool, step_pool: The size of this pool at its closing.
--   discount: What it multiplied older evidence by.
--   closed_at: The time of its closing, in UTC.
CREATE VIEW steps AS
SELECT step, episodes, successes, success_rate, mean_score, steps.* EXCLUDE (step, episodes, successes)
FROM cache.steps LEFT JOIN (
    -- Rounded, as the last digits of a sum depend on how DuckDB's threads shared it.
    SELECT step, attempt, set_aside,
        avg(success::INTEGER) AS success_rate, round(favg(score), 12) AS mean_score
    FROM cache.episodes GROUP BY ALL
) USING (step, attempt, set_aside)
WHERE {shown}
ORDER BY position;

-- One row per proposed skill, rejected ones included. The figures are those of the last closed step, or those
-- that the skill left with. With no evidence its utility is 0, and with no exposure its mastery is the prior of
-- 0.5, so filter on those before you average.
--   title, principle, when_to_apply: Its text.
--   family: The family of tasks that it is confined to, if any.
--   status: In the library: incubating, active, benched, pending or quarantined. Otherwise: retired, removed,
--     evicted, revised, deleted, rejected or set aside.
--   erased: Whether its text was redacted. One that was in the library then has the status quarantined.
--   against: For an edit on trial, the old version. Its verdict is then on the difference between the two.
--   lapsed_verdict: Its last verdict that has ended.
--   lapsed_until: The last step that this verdict held for.
--   episodes_needed: Roughly how many more episodes must select it for a verdict, if they are like those so far.
--   proposed, admitted, exited: The step in which this happened.
--   advised: In an advisory run, the exits that it has met.
--   banned: Whether it was removed, and its ban still stands.
--   author: Who wrote it.
--   source_episodes: The episodes that reflection read, in the step in which it was proposed.
--   replaces: The skill that it is a revision of.
--   restores: An earlier version with the same text, whose evidence it took over.
--   nearest_retired: For an admitted skill, the most alike of its level that retired before it came.
--   nearest_retired_similarity: The cosine of their stored vectors, or 1 for equal text.
CREATE VIEW skills AS
SELECT
    proposal.skill, title, level, family,
    CASE WHEN set_aside THEN 'set aside' ELSE coalesce(status, 'rejected') END AS status,
    title IS NULL AS erased, standing.* EXCLUDE (skill, status), step AS proposed,
    principle, when_to_apply, author, source_episodes, replaces, restores,
    nearest_retired, nearest_retired_similarity,
    proposal.position, attempt, set_aside
FROM cache.proposals proposal
LEFT JOIN cache.standings standing ON standing.skill = proposal.skill AND NOT set_aside
LEFT JOIN fresh.skill_texts ON digest = text
LEFT JOIN fresh.resemblances ON resemblances.position = proposal.position
WHERE {shown}
ORDER BY proposal.position;

-- One row per skill and family, for the skills that have present evidence from several families.
CREATE VIEW family_verdicts AS FROM cache.family_verdicts;

-- One row per skill and metric, over the skill's whole life.
--   metric: Its name, such as tokens.
--   episodes: How many episodes were compared.
--   without: The metric's mean when the skill is withheld.
--   effect: What injecting the skill adds to the metric.
--   effect_se: The standard error of that effect, which needs 8 episodes.
CREATE VIEW metric_effects AS FROM cache.metric_effects;

CREATE VIEW fresh.traced AS
SELECT episode AS id, step AS began, arg_max(trace_id, position) AS trace_id
FROM cache.traces WHERE {shown} GROUP BY ALL;

-- One row per episode with an outcome, apart from evaluations. An ungrouped one is here from the step in which
-- it counts, with its cohort for a group. Until then it is only in `events`.
--   task: The task's text.
--   metrics: What else was measured, as in metrics['tokens']. It includes the turns.
--   reserved: The level of skills that it was kept free of, or both.
--   reward: The reward, if one was reported. No rule reads it.
--   delay: How many steps after its start its outcome came.
--   late: Whether its outcome came after its step had counted. If it had been given up, it is in `unfinished` too.
CREATE VIEW episodes AS
SELECT episodes.* REPLACE (content AS task), trace_id
FROM (FROM cache.episodes WHERE {shown}) episodes
LEFT JOIN fresh.task_texts ON digest = task
LEFT JOIN fresh.traced ON traced.id = episode AND began = coalesce(started, step)
ORDER BY position;

-- One row per episode that ended with no outcome, or had none in time. These are in no comparison.
--   cause: One of raised, abandoned, unreported, or unserved if the service's reply never reached the agent.
--   assignments: Its draws, each with the fields skill, injected, probability and draw.
CREATE VIEW unfinished AS
SELECT unfinished.*, trace_id
FROM (FROM cache.unfinished WHERE {shown}) unfinished
LEFT JOIN fresh.traced ON traced.id = episode AND began = coalesce(started, step)
ORDER BY position;

-- One row per skill selected in a row of `episodes`, however many turns retrieved it.
--   injected: Whether the skill was given to the policy. Otherwise it was withheld.
--   episode_score: The episode's score.
--   probability: The chance of injection, which is 0 in an episode that was reserved at this level.
--   draw: How it was decided: hashed, fixed, bundled, outside, paired for an edit on trial, or mirrored in a trial.
--   turn: The turn at which it was first selected, where 0 is the start.
--   similarity: Its cosine in retrieval.
--   score: Its score in reranking.
--   weight: In a trial, how much the pair counts. Otherwise it is 1.
--   offset: In a trial, how much of the pair's difference was expected from other skills. Otherwise it is 0.
--   counted: False if the skill was not in the library, so that this row is no evidence.
CREATE VIEW assignments AS FROM cache.assignments WHERE {shown};

-- One row per skill and group in which neither arm was empty. The calibrated rules compare only episodes of equal
-- probability, so they leave the reserved one out, and a group can have several rows.
--   treated, treated_wins: How many episodes had the skill, and the sum of their scores.
--   withheld, withheld_wins: How many episodes went without it, and the sum of their scores.
--   difference, weight: The difference in mean score, and its weight before discounting (Eq. 5).
CREATE VIEW comparisons AS FROM cache.comparisons WHERE {shown};

-- One row per skill and step in which it was selected, with its figures after that step. In the steps between,
-- its evidence is only discounted.
--   status: Its status with this evidence, before the step's exits.
CREATE VIEW statistics AS FROM cache.statistics WHERE {shown};

-- One row per change of a skill's status. A skill can mature and leave in one step, so order by position.
--   from_status: Its status before, which is NULL at an admission or a rejection.
--   to_status: Its status afterwards, as in `skills`.
--   rule: The rule that decided, an operator's act, 'new evidence', 'age' or 'no recent evidence'.
--   conditions: What a decision compared, each with the fields quantity, value, relation, threshold and holds.
CREATE VIEW transitions AS FROM cache.transitions WHERE {shown} ORDER BY position, skill;

-- One row per evaluation episode. These are never evidence. One that could not be played is only in `events`.
--   step: The step whose policy and library were evaluated.
--   mode: Either assisted, which is with skills, or free.
--   split: The split that its task is from.
--   skills: The skills that were injected.
--   evaluation: The name of its `trainer eval`, whose terms are in `events`. It is NULL in a validation.
--   scenario: A name that the variants of one situation share.
--   repeat: Which play of the task it is, from 0.
--   tokens: How many tokens the episode took.
CREATE VIEW evaluations AS FROM cache.evaluations WHERE {shown};

-- The work done for each step. A step may have several rows, which add up.
--   environment_steps, prompt_tokens, reply_tokens: How many the training episodes took.
--   reflection_tokens: How many the reflector read and wrote.
--   restarts: How many episodes were begun again after their environment failed.
--   seconds: The wall time of each stage, as in seconds['update'].
--   reflection_seconds: The reflector's own time. Most of it runs beside the update, and so is in no stage.
--   transcript_bytes: About how much room the step's transcripts take.
CREATE VIEW costs AS FROM cache.costs WHERE {shown};

-- One row, which describes the run.
--   rules: The name of its rules.
--   base_rules: The same, or for rules of your own those that they build on.
--   rules_version: The version of the rules that the run now uses.
--   embedder: The name of its embedder.
--   training_split: The trainer's environment.split.
--   last_step: The last closed step.
--   head: The hash of the ledger as it was read.
--   broken_link: The first place at which the events do not match their hashes, if any.
--   injection_probability, discount, min_evidence, confidence, min_mastery, capacity, admissions_per_step,
--     duplicate_similarity, min_similarity, candidates, selected, relevance_weight, exploration, error_rate,
--     useful_gain, probation, half_life_episodes, half_life_hours, patience_hours, advisory, approval: A setting
--     of the rules.
CREATE VIEW settings AS FROM cache.settings;
