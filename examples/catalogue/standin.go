package main

import (
	"context"
	"maps"
	"sync"
	"time"
)

// standIn takes the place of a search engine that is slow to index.
type standIn struct {
	mu    sync.Mutex
	holds contents
}

// contents are what the search engine holds, and how often it was called.
type contents struct {
	Names       map[string]string `json:"names"`
	Indexed     map[string]int    `json:"indexed"`
	Sitemap     []string          `json:"sitemap"`
	SitemapPuts int               `json:"sitemap_puts"`
}

func newStandIn() *standIn {
	return &standIn{holds: contents{Names: map[string]string{}, Indexed: map[string]int{}}}
}

func (s *standIn) Index(_ context.Context, id, name string) error {
	time.Sleep(50 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds.Names[id] = name
	s.holds.Indexed[id]++
	return nil
}

func (s *standIn) PutSitemap(_ context.Context, ids []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds.Sitemap = ids
	s.holds.SitemapPuts++
	return nil
}

func (s *standIn) contents() contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.holds
	now.Names, now.Indexed = maps.Clone(now.Names), maps.Clone(now.Indexed)
	return now
}
