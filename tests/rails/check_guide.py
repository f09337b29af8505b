"""The guide works word for word on a new application with a scaffold, as the others do in tests/guides."""

import re
import shutil

import pytest

from tests.guides import test_guides as guides
from tests.guides.conftest import terminal
from tests.guides.stock_sites import StockSite
from tests.guides.test_guides import open_browser

__all__ = ["open_browser", "terminal"]  # the fixtures

LEFT_OUT = """bundle git javascript sprockets action-mailer action-mailbox action-text active-storage
action-cable active-job spring listen bootsnap jbuilder test"""
GEMFILE = "\n".join(f'gem "{name}"' for name in ("railties", "activerecord", "pg", "puma"))
LAYOUT = "app/views/layouts/application.html.erb"
ROUTES = """
Rails.application.routes.draw do
  root "posts#index"
  resources :posts
  get "/sign_in" => "application#sign_in"
end"""
CONTROLLER = """
class ApplicationController < ActionController::Base
  def sign_in
    session[:user] = "ann-the-editor"
    redirect_to "/"
  end
end"""


class Rails(StockSite):
    guide, other_page, reader = "Rails", "/posts/2", "agent"

    def create(self):
        terminal = self.terminal
        bundle = terminal.home / "venv/bin/bundle"  # which is first on PATH, and keeps to the system's gems
        bundle.write_text(f'#!/bin/sh\nexec {shutil.which("bundle")} "$@" --local\n')
        bundle.chmod(0o755)
        skipped = " ".join(f"--skip-{name}" for name in LEFT_OUT.split())
        terminal.paste(f"rails new . --database postgresql {skipped}")
        terminal.write("Gemfile", GEMFILE)
        terminal.paste(
            "export DATABASE_URL=postgresql://site@localhost/site SECRET_KEY_BASE=key\n"
            "RAILS_ENV=production bin/rails generate scaffold post title\n"
            "RAILS_ENV=production bin/rails db:migrate"
        )
        self.db.execute(
            "insert into posts values (1, 'Hello', '2020-01-01', '2020-01-01'),"
            " (2, 'Other', '2020-01-01', '2020-01-01')"
        )
        terminal.write("config/routes.rb", ROUTES)
        terminal.write("app/controllers/application_controller.rb", CONTROLLER)
        terminal.replace(LAYOUT, "<body>", "<body><%= session[:user] %>")

    def prepare(self):
        self.terminal.paste(self.steps[0])

    def deploy(self):
        self.terminal.replace(LAYOUT, "</body>", "Deployed</body>")
        # The tests kill the server, and a new one would take it for alive until it has been reaped.
        (self.terminal.folder / "tmp/pids/server.pid").unlink()
        return "Deployed"

    def sign_in(self, browser):
        browser.get("/sign_in")

    def edit(self, browser, title):
        token = re.search(r'name="authenticity_token" value="(.*?)"', browser.get("/posts/1/edit").text)[1]
        data = {"authenticity_token": token, "_method": "patch", "post[title]": title}
        assert browser.post("/posts/1", data=data, headers={"origin": "https://example.com"}).is_redirect


@pytest.mark.timeout(900)
def test_the_guide_leaves_a_cached_site_that_is_fit_for_production(terminal, db, open_browser):
    guides.test_the_guide_leaves_a_cached_site_that_is_fit_for_production(Rails, terminal, db, open_browser)
