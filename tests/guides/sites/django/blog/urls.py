from django.contrib import admin
from django.http import HttpResponse
from django.urls import path

from .models import Post


def post(request, slug="hello"):
    return HttpResponse(f"<h1>{Post.objects.get(slug=slug).title}</h1><p>{request.user.username}</p>")


admin.site.register(Post)
urlpatterns = [path("", post), path("blog/<slug>", post), path("admin/", admin.site.urls)]
