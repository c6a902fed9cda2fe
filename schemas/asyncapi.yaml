# Written by `make schemas`. Edit generate.py or the models instead.
asyncapi: 3.0.0
info:
  title: Rollback Ledger
  version: '2'
  description: CloudEvents 1.0 in structured JSON. Ignore the types, fields and words that you lack.
  license:
    name: Apache-2.0
defaultContentType: application/cloudevents+json
servers:
  kafka:
    host: localhost:9092
    protocol: kafka
channels:
  events:
    address: '{prefix}.events'
    description: The ledger. It is never compacted, and keeps everything.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      RunStarted:
        $ref: '#/components/messages/RunStarted'
      RunRenewed:
        $ref: '#/components/messages/RunRenewed'
      RunPaused:
        $ref: '#/components/messages/RunPaused'
      RunResumed:
        $ref: '#/components/messages/RunResumed'
      RunCompleted:
        $ref: '#/components/messages/RunCompleted'
      RunFailed:
        $ref: '#/components/messages/RunFailed'
      StepDeferred:
        $ref: '#/components/messages/StepDeferred'
      StepStarted:
        $ref: '#/components/messages/StepStarted'
      StepFinished:
        $ref: '#/components/messages/StepFinished'
      ResourceReused:
        $ref: '#/components/messages/ResourceReused'
      AttemptStarted:
        $ref: '#/components/messages/AttemptStarted'
      SavepointSet:
        $ref: '#/components/messages/SavepointSet'
      RewindStarted:
        $ref: '#/components/messages/RewindStarted'
      ChildJoined:
        $ref: '#/components/messages/ChildJoined'
      RunNested:
        $ref: '#/components/messages/RunNested'
      CommandClaimed:
        $ref: '#/components/messages/CommandClaimed'
      UndoReported:
        $ref: '#/components/messages/UndoReported'
      Confirmation:
        $ref: '#/components/messages/Confirmation'
      HandlerAppeared:
        $ref: '#/components/messages/HandlerAppeared'
      UndoResumed:
        $ref: '#/components/messages/UndoResumed'
      RollbackRequested:
        $ref: '#/components/messages/RollbackRequested'
      RewindRequested:
        $ref: '#/components/messages/RewindRequested'
      CheckRequested:
        $ref: '#/components/messages/CheckRequested'
      CaseClaimed:
        $ref: '#/components/messages/CaseClaimed'
      CaseReleased:
        $ref: '#/components/messages/CaseReleased'
      CaseCommented:
        $ref: '#/components/messages/CaseCommented'
      CaseResolved:
        $ref: '#/components/messages/CaseResolved'
      CaseRetried:
        $ref: '#/components/messages/CaseRetried'
      CaseReopened:
        $ref: '#/components/messages/CaseReopened'
      ImportStarted:
        $ref: '#/components/messages/ImportStarted'
      ImportFinished:
        $ref: '#/components/messages/ImportFinished'
      BulkListed:
        $ref: '#/components/messages/BulkListed'
      BulkRequested:
        $ref: '#/components/messages/BulkRequested'
      RunExpired:
        $ref: '#/components/messages/RunExpired'
      StepAbandoned:
        $ref: '#/components/messages/StepAbandoned'
      CommandIssued:
        $ref: '#/components/messages/CommandIssued'
      CommandExpired:
        $ref: '#/components/messages/CommandExpired'
      Verdict:
        $ref: '#/components/messages/Verdict'
      StepUnblocked:
        $ref: '#/components/messages/StepUnblocked'
      CaseOverdue:
        $ref: '#/components/messages/CaseOverdue'
      ChildRecalled:
        $ref: '#/components/messages/ChildRecalled'
      ChildGivenUp:
        $ref: '#/components/messages/ChildGivenUp'
      ParentNotified:
        $ref: '#/components/messages/ParentNotified'
      BulkAdvanced:
        $ref: '#/components/messages/BulkAdvanced'
      RunRecalled:
        $ref: '#/components/messages/RunRecalled'
      ChildReported:
        $ref: '#/components/messages/ChildReported'
      EventUnreadable:
        $ref: '#/components/messages/EventUnreadable'
  confirmations:
    address: '{prefix}.confirmations'
    description: What probes saw.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      Confirmation:
        $ref: '#/components/messages/Confirmation'
  cases:
    address: '{prefix}.human-compensation'
    description: Every change to a case.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      CaseUpdate:
        $ref: '#/components/messages/CaseUpdate'
  deadLetters:
    address: '{prefix}.dead-letter'
    description: Records that could not be used.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      DeadLetter:
        $ref: '#/components/messages/DeadLetter'
  fileStateCommands:
    address: '{prefix}.commands.file-state'
    description: Orders to undo or probe file_state steps.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      Command:
        $ref: '#/components/messages/Command'
  statefulExternalCommands:
    address: '{prefix}.commands.stateful-external'
    description: Orders to undo or probe stateful_external steps.
    parameters:
      prefix:
        $ref: '#/components/parameters/prefix'
    messages:
      Command:
        $ref: '#/components/messages/Command'
operations:
  receiveFromAgents:
    action: receive
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/RunStarted'
    - $ref: '#/channels/events/messages/RunRenewed'
    - $ref: '#/channels/events/messages/RunPaused'
    - $ref: '#/channels/events/messages/RunResumed'
    - $ref: '#/channels/events/messages/RunCompleted'
    - $ref: '#/channels/events/messages/RunFailed'
    - $ref: '#/channels/events/messages/StepDeferred'
    - $ref: '#/channels/events/messages/StepStarted'
    - $ref: '#/channels/events/messages/StepFinished'
    - $ref: '#/channels/events/messages/ResourceReused'
    - $ref: '#/channels/events/messages/AttemptStarted'
    - $ref: '#/channels/events/messages/SavepointSet'
    - $ref: '#/channels/events/messages/RewindStarted'
    - $ref: '#/channels/events/messages/ChildJoined'
    - $ref: '#/channels/events/messages/RunNested'
  receiveFromWorkers:
    action: receive
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/CommandClaimed'
    - $ref: '#/channels/events/messages/UndoReported'
    - $ref: '#/channels/events/messages/Confirmation'
    - $ref: '#/channels/events/messages/HandlerAppeared'
    - $ref: '#/channels/events/messages/UndoResumed'
  receiveFromPeople:
    action: receive
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/RollbackRequested'
    - $ref: '#/channels/events/messages/RewindRequested'
    - $ref: '#/channels/events/messages/CheckRequested'
    - $ref: '#/channels/events/messages/CaseClaimed'
    - $ref: '#/channels/events/messages/CaseReleased'
    - $ref: '#/channels/events/messages/CaseCommented'
    - $ref: '#/channels/events/messages/CaseResolved'
    - $ref: '#/channels/events/messages/CaseRetried'
    - $ref: '#/channels/events/messages/CaseReopened'
    - $ref: '#/channels/events/messages/ImportStarted'
    - $ref: '#/channels/events/messages/ImportFinished'
    - $ref: '#/channels/events/messages/BulkListed'
    - $ref: '#/channels/events/messages/BulkRequested'
  receiveConfirmations:
    action: receive
    channel:
      $ref: '#/channels/confirmations'
    messages:
    - $ref: '#/channels/confirmations/messages/Confirmation'
  sendDecisions:
    action: send
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/RunExpired'
    - $ref: '#/channels/events/messages/StepAbandoned'
    - $ref: '#/channels/events/messages/CommandIssued'
    - $ref: '#/channels/events/messages/CommandExpired'
    - $ref: '#/channels/events/messages/Verdict'
    - $ref: '#/channels/events/messages/StepUnblocked'
    - $ref: '#/channels/events/messages/CaseOverdue'
    - $ref: '#/channels/events/messages/ChildRecalled'
    - $ref: '#/channels/events/messages/ChildGivenUp'
    - $ref: '#/channels/events/messages/ParentNotified'
    - $ref: '#/channels/events/messages/BulkAdvanced'
  sendRelayedEvents:
    action: send
    channel:
      $ref: '#/channels/events'
    messages:
    - $ref: '#/channels/events/messages/RunRecalled'
    - $ref: '#/channels/events/messages/ChildReported'
  sendCases:
    action: send
    channel:
      $ref: '#/channels/cases'
    messages:
    - $ref: '#/channels/cases/messages/CaseUpdate'
  sendDeadLetters:
    action: send
    channel:
      $ref: '#/channels/deadLetters'
    messages:
    - $ref: '#/channels/deadLetters/messages/DeadLetter'
  sendFileStateCommands:
    action: send
    channel:
      $ref: '#/channels/fileStateCommands'
    messages:
    - $ref: '#/channels/fileStateCommands/messages/Command'
  sendStatefulExternalCommands:
    action: send
    channel:
      $ref: '#/channels/statefulExternalCommands'
    messages:
    - $ref: '#/channels/statefulExternalCommands/messages/Command'
components:
  parameters:
    prefix:
      description: The topic prefix.
      default: rollback
  messages:
    RunStarted:
      name: rollback.run.started
      summary: An agent began a run. Only the first for a run id counts.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.started.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunRenewed:
      name: rollback.run.renewed
      summary: The agent is still alive.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.renewed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunPaused:
      name: rollback.run.paused
      summary: The agent let go of the run, which fails unless it is resumed in time.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.paused.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunResumed:
      name: rollback.run.resumed
      summary: A new owner took up a paused run.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.resumed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunCompleted:
      name: rollback.run.completed
      summary: The agent finished. It counts only if the run had not failed first.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.completed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunFailed:
      name: rollback.run.failed
      summary: The agent gave up, and the rollback begins.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.failed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    StepDeferred:
      name: rollback.step.deferred
      summary: A true side effect that will be started only if the rest of the run succeeds.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.deferred.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    StepStarted:
      name: rollback.step.started
      summary: The action is about to be called. This must be durable first.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.started.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    StepFinished:
      name: rollback.step.finished
      summary: The action's call ended.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.finished.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ResourceReused:
      name: rollback.resource.reused
      summary: 'From format 1: another step is about to touch a reversed step''s resource, which ends that step''s watch.'
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.resource.reused.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    AttemptStarted:
      name: rollback.attempt.started
      summary: A block began whose steps can be undone by themselves. They name it in their `attempt`.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.attempt.started.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    SavepointSet:
      name: rollback.savepoint.set
      summary: A name for this place in the run. Steps and children that first appear later in the log come after it.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.savepoint.set.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RewindStarted:
      name: rollback.rewind.started
      summary: The agent undoes a part of its run, which goes on.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.rewind.started.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ChildJoined:
      name: rollback.child.joined
      summary: Written to the parent by a child's agent, after the child's own start. The child acts only if this counts.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.child.joined.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunNested:
      name: rollback.run.nested
      summary: An independent run began inside this one's block. This run's rollback does not cover it.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.nested.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CommandClaimed:
      name: rollback.command.claimed
      summary: A worker took an undo command, or still holds it. The first claim in the log wins.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.command.claimed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    UndoReported:
      name: rollback.undo.reported
      summary: A worker's account of an undo command, with the reads that it made around the call.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.undo.reported.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    Confirmation:
      name: rollback.confirmation
      summary: A poller's answer to one probe command, from a read made after it received that command.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.confirmation.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    HandlerAppeared:
      name: rollback.handler.appeared
      summary: A worker can take the step of a `no_handler` case.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.handler.appeared.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    UndoResumed:
      name: rollback.undo.resumed
      summary: 'What an undo waited for has come: its turn on the resource, or the end of an outage.'
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.undo.resumed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RollbackRequested:
      name: rollback.run.rollback-requested
      summary: Someone wants the run rolled back, whether or not it completed.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.rollback-requested.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RewindRequested:
      name: rollback.rewind.requested
      summary: Someone wants a completed run taken back to a savepoint.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.rewind.requested.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CheckRequested:
      name: rollback.step.check-requested
      summary: Someone wants the step's real state read now.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.check-requested.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseClaimed:
      name: rollback.case.claimed
      summary: Someone is working on the case. The first claim in the log wins.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.claimed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseReleased:
      name: rollback.case.released
      summary: The case is free again. `force` releases another person's claim.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.released.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseCommented:
      name: rollback.case.commented
      summary: A note on the case.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.commented.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseResolved:
      name: rollback.case.resolved
      summary: A person's answer, which closes the case.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.resolved.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseRetried:
      name: rollback.case.retried
      summary: Someone wants the undo tried again.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.retried.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseReopened:
      name: rollback.case.reopened
      summary: Someone takes back the answer that closed the case as compensated or waived.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.reopened.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ImportStarted:
      name: rollback.import.started
      summary: 'The run''s next events are history: nothing is decided or sent until the import has finished.'
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.import.started.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ImportFinished:
      name: rollback.import.finished
      summary: All of the run's history has arrived.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.import.finished.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    BulkListed:
      name: rollback.bulk.listed
      summary: Some of the runs that a bulk rollback is to undo. Nothing happens until it is requested.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.bulk.listed.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    BulkRequested:
      name: rollback.bulk.requested
      summary: Someone wants the listed runs rolled back. It counts only if all of its lists have come.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.bulk.requested.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunExpired:
      name: rollback.run.expired
      summary: The run failed because a deadline passed.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.expired.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    StepAbandoned:
      name: rollback.step.abandoned
      summary: The step's result did not come in time, so it is in doubt.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.abandoned.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CommandIssued:
      name: rollback.command.issued
      summary: An order about one step. The flags say what the processor's clock showed when it gave the order.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.command.issued.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CommandExpired:
      name: rollback.command.expired
      summary: A command's deadline passed. It is `excused` if no processor was running then.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.command.expired.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    Verdict:
      name: rollback.verdict
      summary: How a step's rollback ended. `needs_human` opens a case, and retracts an earlier `reversed`.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.verdict.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    StepUnblocked:
      name: rollback.step.unblocked
      summary: The step that blocked this one was reversed after all.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.step.unblocked.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseOverdue:
      name: rollback.case.overdue
      summary: The case is still open at its due time.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.overdue.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ChildRecalled:
      name: rollback.child.recalled
      summary: The child is to be rolled back. It stops at once, and is undone when its turn has come.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.child.recalled.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ChildGivenUp:
      name: rollback.child.given-up
      summary: The child's rollback cannot be followed, so the run's own case opens, at step 0.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.child.given-up.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ParentNotified:
      name: rollback.parent.notified
      summary: The run's standing has changed, which its parent is to learn.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.parent.notified.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    BulkAdvanced:
      name: rollback.bulk.advanced
      summary: The request is relayed to the runs of one more list.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.bulk.advanced.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    RunRecalled:
      name: rollback.run.recalled
      summary: The parent's `rollback.child.recalled`, relayed to the child. Only the ledger writes it.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.run.recalled.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    ChildReported:
      name: rollback.child.reported
      summary: The child's `rollback.parent.notified`, relayed to the parent. Only the ledger writes it.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.child.reported.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    EventUnreadable:
      name: rollback.event.unreadable
      summary: Stands in for a record that cannot be read, and carries its bytes. Only the ledger writes it.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.event.unreadable.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    Command:
      name: rollback.command
      summary: An order to undo or probe one step, with all that is needed to carry it out.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.command.json
      bindings:
        kafka:
          key:
            type: string
            description: The run id, which is also the event's `subject`.
    CaseUpdate:
      name: rollback.case
      summary: A case as it stands after a change. Its key is the case id.
      payload:
        schemaFormat: application/schema+json;version=draft-07
        schema:
          $ref: ./json/rollback.case.json
      bindings:
        kafka:
          key:
            type: string
            description: The case id.
    DeadLetter:
      summary: The original key and value, cut to fit.
      contentType: application/octet-stream
      headers:
        type: object
        properties:
          rollback-reason:
            type: string
            description: Why the record could not be used.
          rollback-origin:
            type: string
            description: Where it was, as TOPIC:PARTITION:OFFSET.
          rollback-original-bytes:
            type: string
            description: The length of its value before that was cut to fit.
        required:
        - rollback-reason
        - rollback-origin
        - rollback-original-bytes
      payload:
        type: string
        format: binary
