package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ginonce/ginonce/internal/report"
)

// clusterPeers is the discovery of a Cluster node: the primaries, whose majority elects its successor.
type clusterPeers struct {
	node    *node
	self    member
	members map[string]member // by id, as the node sees them; empty if it will not say
}

// member is one line of CLUSTER NODES.
type member struct {
	id, primaryID string
	flags         []string
	pinged, heard int64 // Unix milliseconds by the clock of the node that reports; pinged is zero if no ping is unanswered
	hasSlots      bool
}

func parseMembers(text string) (self member, members map[string]member) {
	members = map[string]member{}
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		m := member{
			id: fields[0], flags: strings.Split(fields[2], ","), primaryID: fields[3],
			hasSlots: len(fields) > 8 && !strings.HasPrefix(fields[8], "["), // brackets mark a slot on the move
		}
		m.pinged, _ = strconv.ParseInt(fields[4], 10, 64)
		m.heard, _ = strconv.ParseInt(fields[5], 10, 64)
		members[m.id] = m
		if m.is("myself") {
			self = m
		}
	}
	return self, members
}

func (m member) is(flag string) bool { return slices.Contains(m.flags, flag) }

// votes reports whether the member has a say in failovers.
func (m member) votes() bool { return m.is("master") && m.hasSlots }

func (*clusterPeers) locate(context.Context) error { return nil }

func (c *clusterPeers) replicas(ctx context.Context, server *connection) (n int, err error) {
	text, err := server.ClusterNodes(ctx).Result()
	if err != nil && !isFromRedis(err) {
		return 0, err
	}
	if err != nil && !c.node.store.hasOwnSlotMap() {
		c.node.store.Log(report.Once, slog.LevelWarn, "the server hides CLUSTER NODES, so a primary that is cut off may go on alone; allow cluster|nodes")
	}
	c.self, c.members = parseMembers(text)
	for _, m := range c.members {
		if m.primaryID == c.self.id {
			n++
		}
	}
	return n, nil
}

// peerView is what one other primary thinks of the node.
type peerView struct {
	peer, subject member
	now           time.Time // by the peer's clock
}

func (c *clusterPeers) verify(ctx context.Context, since time.Time) error {
	if len(c.members) == 0 {
		return nil
	}
	self, voters := c.self, maps.Clone(c.members)
	maps.DeleteFunc(voters, func(_ string, m member) bool { return !m.votes() })
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	age := time.Since(since)
	views, _ := askAll(ctx, c.node.store.knownPrimaries(), self.askAbout, func(views []peerView) bool { return len(views) > len(voters)/2 })

	inTouch := map[string]bool{}
	for _, v := range views {
		switch {
		case !voters[v.peer.id].votes(): // such as the primary that this one has replaced
		case v.subject.is("fail"), v.subject.is("slave"), self.hasSlots && v.subject.is("master") && !v.subject.hasSlots:
			return errors.New("the Cluster is replacing it")
		case v.vouches(age):
			inTouch[v.peer.id] = true
		}
	}
	if len(inTouch) <= len(voters)/2 {
		return fmt.Errorf("only %d of the Cluster's %d primaries vouch for it", len(inTouch), len(voters))
	}
	return nil
}

// vouches reports whether the peer has heard from the subject within age, and is not waiting for it in vain.
func (v peerView) vouches(age time.Duration) bool {
	if v.subject.is("myself") {
		return true
	}
	waiting := v.subject.pinged > 0 && v.now.Sub(time.UnixMilli(v.subject.pinged)) >= contactTimeout
	return !waiting && !v.subject.is("fail?") && v.now.Sub(time.UnixMilli(v.subject.heard)) < age
}

// askAbout returns what peer thinks of m.
func (m member) askAbout(ctx context.Context, peer *node) (v peerView, err error) {
	err = peer.pool.ask(ctx, func(conn *connection) error {
		pipe := conn.Pipeline()
		nodes, now := pipe.ClusterNodes(ctx), pipe.Time(ctx)
		_, err := pipe.Exec(ctx)
		self, members := parseMembers(nodes.Val())
		v = peerView{peer: self, subject: members[m.id], now: now.Val()}
		return err
	})
	return v, err
}

// hasOwnSlotMap reports whether the client gets its slot map from a function, as one from NewFailoverClusterClient does.
func (s *Store) hasOwnSlotMap() bool { return s.IsCluster() && s.cluster.Options().ClusterSlots != nil }
