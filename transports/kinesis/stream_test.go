package kinesis

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/lanebus/lanebus/transports"
)

// datingService answers in memory by a clock of its own. Its first replies are 5 s on their way.
type datingService struct {
	ahead time.Duration
	slow  int
}

func (s *datingService) Do(*http.Request) (*http.Response, error) {
	header := http.Header{"Date": {time.Now().Add(s.ahead).UTC().Format(http.TimeFormat)}}
	if s.slow--; s.slow >= 0 {
		time.Sleep(5 * time.Second)
	}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

func describeAt(t *testing.T, service datingService) *stream {
	t.Helper()
	asker := &transport{kinesis: kinesis.NewFromConfig(aws.Config{
		Region: "eu-west-1", BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: &service,
		Credentials: credentials.NewStaticCredentialsProvider("lanebus", "made-up", ""),
	})}
	s, err := asker.describe(t.Context(), "orders")
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestASlowReplyIsNotTakenForAWrongClock(t *testing.T) {
	for service, want := range map[datingService]time.Duration{
		{slow: 1}:                      0,
		{slow: 1, ahead: -time.Minute}: -time.Minute,
		{ahead: time.Minute}:           time.Minute,
		{slow: maxDescribes}:           -5 * time.Second, // behind, so that a start at the end skips nothing new
	} {
		synctest.Test(t, func(t *testing.T) {
			if s := describeAt(t, service); s.skew != want {
				t.Errorf("%+v: the skew is %v, want %v", service, s.skew, want)
			}
		})
	}
}

func TestARecentStartTimeHoldsThoughEveryReplyIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := describeAt(t, datingService{slow: maxDescribes})
		want := time.Now().Add(-time.Second)
		if start, _, err := s.locate(t.Context(), transports.Target{Time: want}); err != nil || !start.Equal(want) {
			t.Errorf("starts at %v (%v), want %v", start, err, want)
		}
	})
}
