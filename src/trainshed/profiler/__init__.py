"""Why a job is slow: agents sample their hosts, the supervisor keeps the samples, and readers draw the findings."""
