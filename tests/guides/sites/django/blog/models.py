from django.db import models


class Post(models.Model):
    slug = models.SlugField(primary_key=True)
    title = models.TextField()

    class Meta:
        db_table = "posts"
        managed = False
