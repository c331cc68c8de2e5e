package statusevent

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/appbahn/tunnel/operator/tunnel"
	"github.com/appbahn/tunnel/protocol"
)

// JobReporter wraps the mirror, and reports how each of its Jobs ends. Uploads
// carry only an object's newest state, which for a Job that deletes itself is
// that it is gone. It asks the API server for nothing.
type JobReporter struct {
	tunnel.ObjectSource
	report     func(protocol.StatusEvent)
	listed     chan struct{}
	markListed func()

	mu sync.Mutex
	// jobs has an entry for each Job in the mirror, by a name with no UID.
	jobs map[protocol.ObjectRef]knownJob
}

type knownJob struct {
	uid   string
	ended bool
}

// NewJobReporter returns what the client must list in the mirror's place. The
// function report must not block.
func NewJobReporter(mirror tunnel.ObjectSource, report func(protocol.StatusEvent)) *JobReporter {
	j := &JobReporter{ObjectSource: mirror, report: report, listed: make(chan struct{}), jobs: map[protocol.ObjectRef]knownJob{}}
	j.markListed = sync.OnceFunc(func() { close(j.listed) })
	return j
}

// Listed is closed once the mirror has tried to list every kind.
func (j *JobReporter) Listed() <-chan struct{} { return j.listed }

// List lists the mirror, and takes note of the Jobs that it found when it started.
func (j *JobReporter) List(ctx context.Context) ([]protocol.ObjectRef, error) {
	defer j.markListed()
	refs, err := j.ObjectSource.List(ctx)
	for _, ref := range refs {
		j.Changed(ref)
	}
	return refs, err
}

// Changed reports a Job that has ended or gone since the last call. It must hear
// of each change before the mirror takes in the next.
func (j *JobReporter) Changed(ref protocol.ObjectRef) {
	if ref.Kind != "Job" || ref.Group() != batchv1.GroupName {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	var job struct {
		Metadata struct{ UID string }
		Status   struct{ Conditions []batchv1.JobCondition }
	}
	manifest, err := j.Get(context.Background(), ref)
	if err != nil || manifest != nil && json.Unmarshal(manifest, &job) != nil {
		return
	}
	known := j.jobs[ref]
	if known.uid != job.Metadata.UID {
		if known.uid != "" && !known.ended {
			j.reportEnd(ref, known.uid, protocol.StatusEvent{
				Severity: protocol.SeverityWarning, Reason: protocol.ReasonJobDeleted,
				Message: "the Job was deleted, or ceased to be managed, and was not seen to finish",
			})
		}
		known = knownJob{uid: job.Metadata.UID}
	}
	if end, ended := endOf(job.Status.Conditions); ended && !known.ended {
		known.ended = true
		j.reportEnd(ref, known.uid, end)
	}
	j.jobs[ref] = known
	if manifest == nil {
		delete(j.jobs, ref)
	}
}

func (j *JobReporter) reportEnd(job protocol.ObjectRef, uid string, end protocol.StatusEvent) {
	job.UID = uid
	end.Object = job
	j.report(end)
}

// endOf returns the event for a Job that has completed or failed.
func endOf(conditions []batchv1.JobCondition) (end protocol.StatusEvent, ended bool) {
	for _, condition := range conditions {
		end.Time = condition.LastTransitionTime.Time
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == batchv1.JobComplete:
			end.Severity, end.Reason, end.Message = protocol.SeverityNormal, protocol.ReasonJobCompleted, "the Job has completed"
			return end, true
		case condition.Type == batchv1.JobFailed:
			end.Severity, end.Reason = protocol.SeverityWarning, protocol.ReasonJobFailed
			end.Message = cmp.Or(condition.Message, condition.Reason, "the Job has failed")
			return end, true
		}
	}
	return end, false
}
