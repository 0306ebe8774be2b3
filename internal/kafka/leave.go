package kafka

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// leaveGrace is the longest that Leave takes.
const leaveGrace = 1500 * time.Millisecond

// Leave takes a client out of its group, unless it is a static member. If it
// fails, the member's partitions wait for its session to time out.
func Leave(ctx context.Context, client *kgo.Client) {
	ctx, cancel := context.WithTimeout(ctx, leaveGrace)
	defer cancel()
	politely, cancel := context.WithTimeout(ctx, leaveGrace/3)
	defer cancel()
	if client.LeaveGroupContext(politely) == nil {
		return
	}

	// The client leaves only once a join in flight is answered, which waits for the slowest
	// member. The group would then wait for this one, or give it partitions.
	id, _ := client.GroupMetadata()
	if static, _ := client.OptValues(kgo.InstanceID)[1].(bool); static || id == "" {
		return
	}
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, _ = client.OptValue(kgo.ConsumerGroup).(string)
	request.MemberID, request.Members = id, []kmsg.LeaveGroupRequestMember{{MemberID: id}}
	_, _ = request.RequestWith(ctx, client)
}
