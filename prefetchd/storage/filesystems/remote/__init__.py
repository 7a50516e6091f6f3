"""Files in S3, Google Cloud Storage and Azure Blob Storage, and on web servers."""
